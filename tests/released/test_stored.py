"""What a site has stored must open whole. Its slingshot.conf is in test_interfaces.py."""

import hashlib
import json
import subprocess

import pytest

from tests.released.daemons import json_of, run_admin, start_daemon, wait_for_deletion
from tests.released.facts import DATA, assert_json, assert_within
from tests.support.daemon import ADMIN, admin
from tests.support.history import actions_of
from tests.support.site import HOLD, reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize("run", [0, 1], ids=["first run", "requeued"])
def test_todays_daemon_adopts_a_record_of_the_released_one(site, released_admin, run):
    """0.1.0 gave its records the same names and fields."""
    released = start_daemon(site, released_admin)
    job = site.submit(HOLD, "-N2", "--requeue")
    site.wait_until_holding(job)
    if run:
        site.cluster.requeue(job)
        site.wait_until_holding(job, run)
    name = f"{site.cluster.name}-{job}" + "-r1" * run
    site.cluster.popen("srun", f"--jobid={job}", "--overlap", "-N2", site.join, "sleep", "600")
    wait_for(lambda: site.sim.jobs().get(name, {}).get("jobSteps"), "the step to take an address")
    record = site.sim.jobs()[name]
    assert site.writes() == [("POST", name, {"jobID": name, "mcastLimit": 4})]

    assert released.stop() == 0
    site.sim.clear_requests()
    start_daemon(site, ADMIN)
    tokens = [task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(site.step(job).stdout)]
    assert tokens == [record["sessionToken"]] * 2
    assert site.sim.jobs() == {name: record}
    assert {method for method, _, _ in site.writes()} <= {"PATCH"}
    site.run("scancel", job)
    site.wait_until_tidy()


def test_the_released_daemons_history_opens_whole(site, released_admin):
    released = start_daemon(site, released_admin)
    jobs = granted, refused = site.allocate(), site.allocate()
    site.step(granted, site.join)
    site.sim.pool = 4
    site.step(refused)
    site.run("scancel", *jobs)
    wait_for_deletion(site, granted)
    released.stop()
    history = released.state_dir / "history.db"
    report = "report", "--history", history, "--by=user", "--since=2000-01-01", "--until=2100-01-01"

    def contents(command):
        daemon = start_daemon(site, command)
        explained = [json_of(site, command, "explain", job) for job in jobs]
        assert daemon.stop() == 0
        found = json_of(site, command, *report)
        return {
            "jobs": [{key: job[key] for key in ("record", "runs", "steps")} for job in explained],
            "report": {key: found[key] for key in ("jobs", "refusals", "groups", "known_since")},
            "peak": found["pool"]["peak_reserved"],
        }

    before = contents(released_admin)
    assert [[step["granted"] for step in job["steps"]] for job in before["jobs"]] == [
        [True],
        [False],
    ]
    assert (before["report"]["refusals"], before["peak"]) == ({"pool_full": 1}, 4)
    assert_within(before, contents(ADMIN))


def test_the_released_daemons_pause_outlasts_the_upgrade(site, released_admin):
    released = start_daemon(site, released_admin)
    run_admin(site, released_admin, "pause", "--reason", "new firmware")
    (before,) = json_of(site, released_admin, "status")["daemons"]
    assert released.stop() == 0
    assert (released.state_dir / "pause.json").exists()

    start_daemon(site, ADMIN)
    (after,) = json_of(site, ADMIN, "status")["daemons"]
    assert after["state"] == "paused"
    assert_within(before["pause"], after["pause"])
    assert reasons_in(site.run("srun", "-N2", "true"))[0].endswith("paused them: new firmware")
    run_admin(site, ADMIN, "resume")
    assert not (released.state_dir / "pause.json").exists()
    assert reasons_in(site.run("srun", "-N2", "--hwcoll=require", "true")) == []


def test_the_released_daemon_takes_up_todays_pause_and_todays_release_works_beside_it(
    site, released_admin
):
    today = start_daemon(site, ADMIN)
    run_admin(site, released_admin, "pause", "--reason", "new firmware")
    assert today.stop() == 0
    assert actions_of(today) == [("pause", "uid 0", "new firmware")]
    assert start_daemon(site, released_admin).status()["pause"]["reason"] == "new firmware"
    site.sim.plant("7")
    result = run_admin(site, ADMIN, "release", "--record", "7", "--force")
    assert (site.sim.jobs(), result.stderr) == ({}, "")


@pytest.mark.parametrize("folder", [DATA / "0.1.0", DATA], ids=["0.1.0", "0.2.0"])
def test_a_released_plugstack_line_serves_srun_and_the_commands(site, plugin_dir, folder):
    daemon = site.start_daemon()
    line = (folder / "plugstack.conf").read_text().strip()
    here = {
        "/usr/lib/slurm-slingshot": str(plugin_dir),
        "DAEMON-HOST:6825": str(daemon.address),
        "min_nodes=64": f"min_nodes=2 timeout_ms=30000 munge_socket={site.cluster.munged.socket}",
    }
    for placeholder, value in here.items():
        assert placeholder in line
        line = line.replace(placeholder, value)
    site.cluster.set_plugstack(line)
    job = site.allocate()
    assert reasons_in(site.step(job, "--hwcoll=require", "true")) == []
    assert [step["granted"] for step in json_of(site, ADMIN, "explain", job)["steps"]] == [True]


def install_0_2_0(prefix, released_admin):
    install = "--config", DATA / "slingshot.conf", "install", "--server", "127.0.0.1:1"
    subprocess.run([*released_admin, *install, "--prefix", prefix], check=True)


def install_0_1_0(prefix, _):
    """Its manifest, with stand-ins for the files."""
    manifest = json.loads((DATA / "0.1.0/installed.json").read_text())
    for name, digests in manifest["files"].items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(name)
        digests[0] = hashlib.sha256(name.encode()).hexdigest()
    (prefix / "share/slurm-slingshot/.installed.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("install", [install_0_1_0, install_0_2_0])
def test_a_released_installation_is_upgraded_and_uninstalled(released_admin, public_dir, install):
    upgraded, removed = public_dir / "upgraded", public_dir / "removed"
    for prefix in upgraded, removed:
        install(prefix, released_admin)
    released_files = {path for path in upgraded.rglob("[!.]*") if path.is_file()}

    # Another server changes the samples, which only the manifest then shows to be ours.
    config = "--config", DATA / "slingshot.conf"
    result = admin(*config, "install", "--prefix", upgraded, "--server", "127.0.0.1:2", "--json")
    actions = {file["path"]: file["action"] for file in assert_json("install", result)["files"]}
    for path in released_files:
        is_obsolete = path.name == "libslingshot_client.so"
        assert actions[str(path)] in (["removed"] if is_obsolete else ["replaced", "unchanged"])

    for prefix in upgraded, removed:
        assert_json("uninstall", admin("uninstall", "--prefix", prefix, "--json"))
        assert not prefix.exists()
