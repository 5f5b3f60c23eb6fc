"""What the users in `operators=` can do, and what they and others cannot."""

import json
import os
import signal
import subprocess

import pytest

from slingshot.protocol import wire
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import as_user
from tests.support.cluster import write_script
from tests.support.daemon import Daemon
from tests.support.fake_slurm import FakeJob
from tests.support.patched import admin_with
from tests.support.rig import Rig
from tests.support.users import OTHER_USER, USER, uid_of
from tests.support.waiting import wait_for

OWNER = "sys"
LOOKUP_SECONDS = "daemon.operators.PATIENCE_SECONDS"
VARYING = dict.fromkeys(("age_seconds", "source", "daemons"))


def reload_with(daemon, line):
    count = daemon.log().count("reload")
    daemon.config.write_text(f"{daemon.config.read_text()}{line}\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log("reload", count + 1)


def ask_as(user, public_admin, daemon, munged, requests):
    """The daemon's reply to each request, which is an op and its fields."""
    lines = [
        f"import json, sys; sys.path.insert(0, '{public_admin.parent}/lib')",
        "from slingshot.protocol import client, discovery",
        f"given = discovery.Overrides('{daemon.address}', '{munged.settings['munge_socket']}')",
        "daemon = client.Client(given.apply(client.PluginSettings(timeout_ms=30000)))",
        "ask = lambda op, fields: daemon.ask_server(daemon.servers[0], op, **fields)",
        f"print(json.dumps([ask(*request) for request in {requests}]))",
    ]
    python = public_admin.read_text().split()[0].removeprefix("#!")
    command = as_user(user, [python, "-ISc", "\n".join(lines)])
    return json.loads(subprocess.check_output(command, cwd="/"))


@pytest.mark.slurm
def test_an_operator_reads_what_root_does_and_changes_nothing(make_site, public_admin, munged):
    site = make_site(extra_conf=["PrivateData=jobs", "Licenses=hwcoll:3"])
    site.start_sim().plant_many(["alps-7", "7.pbs"], limit=10)
    daemon = site.start_daemon(
        operators=f"{USER},@{OTHER_USER}", cleanup_period=3600, constants={LOOKUP_SECONDS: 60}
    )
    daemon.state_dir.chmod(0o700)
    job, env = site.allocate(user=OWNER), {"SLINGSHOT_CONF": str(daemon.config)}
    site.cluster.popen("srun", f"--jobid={job}", "-N2", site.join, "sleep", "600", user=OWNER)
    wait_for(lambda: site.held_steps(job), "the step to take an address")
    # With a short period instead, one slow sweep would make the daemon overdue.
    first_sweep = daemon.status()["sweep"]["last_good"]
    reload_with(daemon, "cleanup_period=3000")  # sweeps at once
    wait_for(lambda: daemon.status()["sweep"]["last_good"] != first_sweep, "a sweep")
    outputs = []

    def run(user, *arguments, exit_code=0):
        result = site.run(public_admin, *arguments, user=user, env=env, check=False)
        assert result.returncode == exit_code, result.stderr
        outputs.append(result.stdout + result.stderr)
        return result

    # The first can read slingshot.conf, but not the secrets. The second can read neither.
    roots = json.loads(site.admin("status", "--json").stdout)
    assert (roots["records"][0]["user"], roots["pool"]["in_use"]) == (OWNER, 1)
    secrets = site.sim.settings()["fm_authdir"]
    subprocess.run(["chmod", "700", secrets], check=True)
    for user in USER, OTHER_USER:
        theirs = json.loads(run(user, "status", "--json").stdout)
        assert theirs | VARYING == roots | VARYING
        assert (theirs["source"], theirs["daemons"][0]["state"]) == (str(daemon.address), "ok")
        report = run(user, "report", "--by", "user")
        assert (OWNER in report.stdout, report.stderr) == (True, "")
        for command in "status", "report":
            (line,) = run(OWNER, command, exit_code=1).stderr.splitlines()
            assert "operators=" in line
        daemon.config.chmod(0o600)
    assert f"The daemon at {daemon.address} read this " in run(USER, "status").stdout
    for command in "status", "report":
        assert "--config is not read" in run(USER, "--config", daemon.config, command).stderr

    name, writes = f"prod-{job}", site.writes()
    changes = [
        *(("pause", {"reason": "x"}), ("resume", {}), ("end", {"job": job})),
        *(("ended", {"list": job}), ("check", {"job": job, "step": 0, "name": name})),
        ("deleted", {"name": name, "by": "cleanup"}),
        ("grant", {"job": job, "step": 7, "nodes": 2}),
        ("release", {"name": name, "step": 0}),
        ("explain", {"job": job}),
    ]
    *refusals, _, explained = ask_as(USER, public_admin, daemon, munged, changes)
    assert [reply["code"] for reply in refusals] == [*["not_admin"] * 6, "not_owner"]
    assert uid_of(OWNER) in [step["uid"] for step in json.loads(explained["json"])["events"]]
    daemon.wait_for_log("may not release")
    assert (site.writes(), daemon.status()["pause"]) == (writes, None)

    reload_with(daemon, f"operators={USER}")
    assert "operators=" in run(OTHER_USER, "status", exit_code=1).stderr
    reload_with(daemon, "pasted-by-mistake")
    assert "it refused a reload" in run(USER, "status").stdout
    assert "pasted-by-mistake" in site.admin("status").stderr
    for secret in "pasted-by-mistake", site.sim.jobs()[name]["sessionToken"]:
        assert secret not in "".join([*outputs, explained["json"]])


def test_an_overview_is_paged_costs_the_fabric_manager_nothing_and_says_what_it_lacks(
    public_admin, munged, pki, patient_env
):
    with Rig(munged=munged, pki=pki) as rig:
        sim, slurm, jobs = rig.simulator(), rig.fake_slurm(), range(1, 4001)
        slurm.put(FakeJob(job, owner=job * 7919 % 60_000, nodes=job) for job in jobs)
        slurm.put([FakeJob(5000)])
        sim.plant_many([f"fake-{job}" for job in jobs], limit=1)
        sim.add_fault("status", status=503)
        settings = {"operators": uid_of(USER), "cleanup_period": 3600, "hwcoll_addrs_per_job": 1}
        daemon = rig.daemon(sim, slurm.env, ready=False, **settings)
        scontrol = write_script(rig.folder() / "scontrol", "#!/bin/sh\necho PrivateData = nodes\n")
        env = slurm.env | patient_env | {"PATH": str(scontrol.parent)}
        where = "--server", str(daemon.address), "--munge-socket", str(munged.socket)

        def status(*options):
            command = as_user(USER, [str(public_admin), "status", *where, *options])
            return subprocess.run(command, env=env, capture_output=True, text=True, cwd="/")

        def document():
            return json.loads(status("--json").stdout)

        unknown = status()
        assert (unknown.returncode, "has not finished a sweep" in unknown.stdout) == (75, True)
        assert (document()["pool"], document()["age_seconds"]) == (None, None)

        sim.clear_faults()
        reload_with(daemon, "cleanup_period=3000")  # sweeps at once
        wait_for(lambda: daemon.status()["sweep"]["last_good"], "a sweep", 120)
        assert daemon.client.ask("grant", job=5000, step=0, nodes=2)["status"] == "granted"
        wait_for(lambda: len(document()["records"] or ()) == 4001, "the new record")
        requests, told = len(sim.requests()), document()
        assert [record["nodes"] for record in told["records"]] == [*jobs, None]
        assert told["records"][-1]["user"] == "root"
        assert (told["pool"]["reserved"], told["age_seconds"] > 0) == (4001, True)
        assert {r["path"] for r in sim.requests()[requests:]} == set()
        first = daemon.client.ask("overview")
        second = daemon.client.ask("overview", id=first["id"], offset=len(first["page"]))
        assert len(first["page"] + second["page"]) > wire.MAX_REPLY_BYTES * 3 / 4
        assert daemon.client.ask_server(daemon.address, "overview", id="1")["code"] == "too_slow"
        (stranger,) = ask_as(OTHER_USER, public_admin, daemon, munged, [("overview", {})])
        assert stranger["code"] == "not_admin"

        shown = status()
        assert (shown.returncode, "Slurm hides them (PrivateData)" in shown.stdout) == (0, True)
        sim.add_fault("status", status=503)
        reload_with(daemon, "cleanup_period=3600")
        wait_for(lambda: document()["errors"]["fabric_manager"], "the error")
        old = status()
        assert (old.returncode, "Pool: 4,001 of 4,086" in old.stdout) == (75, True)

        daemon.stop()
        away = status()
        assert (away.returncode, "no answer from the daemon" in away.stderr) == (75, True)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_supplementary_group_counts_and_a_hung_lookup_stops_nobody(
    public_admin, munged, pki, hangs
):
    with Rig(munged=munged, pki=pki) as rig:
        groups, slurm, port = rig.folder() / "group", rig.fake_slurm(), free_port()
        slurm.put([FakeJob(7, owner=uid_of(USER))])
        os.mkfifo(groups) if hangs else groups.write_text(f"desk:x:4321:somebody,{USER}\n")
        # Only the daemon sees this group file.
        script = f'mount --bind {groups} /etc/group && exec "$@"'
        admin = admin_with({LOOKUP_SECONDS: 0.1 if hangs else 60})
        command = "unshare", "--mount", "sh", "-c", script, "sh", *admin
        config = rig.config(rig.simulator(), listen=f"127.0.0.1:{port}", operators="@4321")
        daemon = Daemon(config, port, slurm.env, munged, command)
        try:
            daemon.start().wait_for_first_sweep()
            requests = [("status", {}), ("grant", {"job": 7, "step": 0, "nodes": 2})]
            requests += [("explain", {"job": 7}), ("overview", {})]
            status, grant, own, overview = ask_as(USER, public_admin, daemon, munged, requests)
            assert json.loads(status["json"])["sees_all"] is (None if hangs else True)
            assert (grant["status"], len(json.loads(own["json"])["events"])) == ("granted", 1)
            assert overview.get("code") == ("too_slow" if hangs else None)
            assert daemon.status()["sees_all"]
            assert daemon.stop() == 0
        finally:
            daemon.kill()
