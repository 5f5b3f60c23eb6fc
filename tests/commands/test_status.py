"""`slingshot-admin status`, with every source up and with each one down."""

import json
import os
import pty
import re
from contextlib import suppress

import pytest

from tests.support.daemon import ADMIN
from tests.support.users import USER, uid_of
from tests.support.waiting import wait_for

NO_SECOND_SWEEP = {"cleanup_period": 3600}


def status(site, exit_code=0):
    result = site.admin("status", "--json")
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout)


def shown(site, exit_code=0):
    """The lines of the piped text, with the padding taken out."""
    result = site.admin("status")
    assert result.returncode == exit_code, result.stderr
    return [" ".join(line.split()) for line in (result.stdout + result.stderr).splitlines()]


def on_terminal(site, **env):
    ours, theirs = pty.openpty()
    command = *ADMIN, "--config", site.directory / "slingshot.conf", "status"
    env = {"TERM": "xterm", "COLUMNS": "80", "LC_ALL": "C.UTF-8", "NO_COLOR": "", **env}
    process = site.cluster.popen(*command, stdout=theirs, env=env)
    os.close(theirs)
    text = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            text += chunk
    process.communicate()
    assert process.returncode == 0
    return text.decode()


@pytest.mark.slurm
def test_shows_pool_clusters_records_nodes_and_daemon(site):
    daemon = site.start_daemon(pool_size=100, **NO_SECOND_SWEEP)
    job = site.allocate(user=USER)
    site.cluster.popen("srun", f"--jobid={job}", "-N2", site.join, "sleep", "600", user=USER)
    wait_for(lambda: site.held_steps(job), "the step to take an address")
    site.sim.plant("prod-900001-r2", steps={"10": [70], "9": [71, 72]})
    site.sim.plant_many(["alps-7", "alps-8-r1"], limit=10)
    site.sim.plant_many(["7.pbs", "prod-7x"], limit=1)
    before = site.sim.jobs()

    document = status(site)
    pool = {"size": 100, "reserved": 30, "in_use": 4, "free": 70, "unread_records": 0}
    assert document["pool"] == pool
    assert document["clusters"] == [
        {"cluster": "prod", "ours": True, "records": 2, "reserved": 8, "in_use": 4},
        {"cluster": "alps", "ours": False, "records": 2, "reserved": 20, "in_use": 0},
        {"cluster": None, "ours": False, "records": 2, "reserved": 2, "in_use": 0},
    ]
    orphan, live = document["records"]
    assert live == {
        **{"name": f"prod-{job}", "job": job, "run": 0, "uid": uid_of(USER), "user": USER},
        **{"state": "RUNNING", "nodes": 2, "licensed": False, "orphan": False, "rule": None},
        **{"reason": f"job {job} holds nodes", "reserved": 4, "in_use": 1, "steps": {"0": 1}},
        "stranger": False,
    }
    assert (orphan["run"], orphan["state"], orphan["orphan"]) == (2, None, True)
    assert document["nodes"] == {"idle": 2, "mixed": 2}
    (health,) = document["daemons"]
    assert (health["address"], health["state"]) == (str(daemon.address), "ok")
    assert 0 <= health["last_good_sweep_age_seconds"] <= health["uptime_seconds"]
    assert document["errors"] == {"fabric_manager": None, "slurm": None}

    lines = shown(site)
    assert lines[:3] == [
        "Pool: 30 of 100 addresses reserved (30%)",
        f"[{'#' * 2}{'=' * 16}{'.' * 42}]",
        "# 4 in use = 26 reserved but idle . 70 free",
    ]
    assert {
        "prod (ours) 2 8 4 8.0%",
        "other 2 2 0 2.0%",
        f"prod-{job} {job} {USER} RUNNING 2 0 1/4",
        "prod-900001-r2 900001 - gone (orphan) - 9,10 3/4",
        "Nodes: 2 idle, 2 mixed",
    } <= set(lines)

    coloured, plain = on_terminal(site), on_terminal(site, NO_COLOR="1")
    assert "\x1b[33mgone (orphan)" in coloured
    assert "█" in plain
    assert "\x1b" not in plain + "".join(lines)
    assert max(map(len, plain.splitlines())) <= 80
    everything = json.dumps(document) + coloured + "".join(lines)
    assert not any(record["sessionToken"] in everything for record in before.values())
    assert site.sim.jobs() == before


@pytest.mark.slurm
def test_a_hung_fabric_manager_leaves_the_rest(site):
    site.start_daemon(**NO_SECOND_SWEEP)
    site.config(fm_timeout=0.2, **NO_SECOND_SWEEP)  # for the command alone
    site.sim.add_fault("hang")
    lines = shown(site, 75)
    assert lines[0] == "Pool: unknown, because the fabric manager gave no usable answer"
    assert "Nodes: 4 idle" in lines
    assert any(re.match(r"127\S+ ok ", line) for line in lines)
    assert "timed out" in lines[-1]


@pytest.mark.slurm
def test_unreadable_records_are_listed_and_cost_one_wait(site, stretch):
    site.config(fm_timeout=2 * stretch, fm_connections=3)
    site.sim.plant_many(f"prod-{job}" for job in range(900001, 900041))
    site.sim.add_fault("hang", route="job")
    document = status(site, 75)
    assert document["pool"]["unread_records"] == len(document["records"]) == 40
    assert {record["reserved"] for record in document["records"]} == {None}
    assert len({r["path"] for r in site.sim.requests() if "/prod-" in r["path"]}) == 3


@pytest.mark.slurm
def test_without_slurm_nothing_is_called_an_orphan(site, stop_controller):
    site.start_daemon(**NO_SECOND_SWEEP)
    site.sim.plant("prod-900001")
    stop_controller()
    document = status(site, 75)
    (record,) = document["records"]
    assert (record["name"], record["orphan"], record["reserved"]) == ("prod-900001", None, 4)
    assert (document["cluster"], document["nodes"]) == ("prod", None)
    assert "scontrol failed" in document["errors"]["slurm"]
    assert [daemon["state"] for daemon in document["daemons"]] == ["ok"]


@pytest.mark.slurm
def test_with_neither_slurm_nor_daemon_the_pool_still_shows(site):
    site.start_sim().plant("prod-900001")
    result = site.admin(
        "status", env={"PATH": "/nonexistent", "SLURM_CONF": "/nonexistent/slurm.conf"}
    )
    assert result.returncode == 75
    assert "Pool: 4 of 4,086" in result.stdout
    assert "neither Slurm nor a daemon named the cluster" in result.stdout
    assert "orphan" not in result.stdout
    assert f"asking only the daemon at 127.0.0.1:{site.cluster.ports[0]}" in result.stderr


@pytest.mark.slurm
def test_each_daemon_is_shown_with_its_trouble(site):
    site.cluster.plug(daemons=2)
    site.start_daemon(hwcoll_num_nodes=0)
    first, second = status(site)["daemons"]
    assert (first["state"], second["state"]) == ("impaired", "unreachable")
    assert "hwcoll_num_nodes is unset or 0" in first["problems"][0]
    assert f"no answer from the daemon at {second['address']}: Connection refused" in shown(site)


@pytest.mark.slurm
def test_without_fm_url_it_says_so(site):
    site.config(fm_url=None)
    assert shown(site)[0] == "Pool: unknown, because fm_url is not set in slingshot.conf"


@pytest.mark.slurm
def test_slurmrestd_and_the_commands_agree(make_site):
    site = make_site(extra_conf=["Licenses=hwcoll:3"])
    job = site.allocate("-N2", "-w", "n[1-2]", "--licenses=hwcoll")
    site.start_sim().plant_many([f"prod-{job}", "prod-900001"])
    site.run("scontrol", "update", "NodeName=n[2-3]", "State=DRAIN", "Reason=State=IDLE")
    from_commands = status(site)
    assert from_commands["nodes"] == {"drained": 1, "draining": 1, "idle": 1, "mixed": 1}
    assert from_commands["licences"] == {"total": 3, "addresses": 12}
    assert [record["licensed"] for record in from_commands["records"]] == [True, None]
    assert "12 addresses are kept for jobs with the 3 hwcoll licences." in shown(site)

    token = site.directory / "token"
    token.write_text(site.cluster.token("root"))
    site.config(slurmrestd_url=site.cluster.start_restd(), slurmrestd_token_file=token)
    result = site.admin("status", "--json", env={"PATH": "/nonexistent"})
    assert (result.returncode, json.loads(result.stdout)) == (0, from_commands)
    site.run("scontrol", "update", "NodeName=n[2-3]", "State=RESUME")
