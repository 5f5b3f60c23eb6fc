"""The benchmark reports in a fixed shape, and notices an arm that skips its work."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench import plot, quiet, waiting
from bench.__main__ import BRIEF, NEED_STOCK_BUILD
from bench.driver import Driver
from bench.launch import Launcher
from bench.measure import WorkNotDone
from bench.replay import Replay
from bench.sweep import checked_cleanup
from bench.tools import BenchRig, allocate
from tests.support.fake_slurm import FakeJob


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.fixture(scope="module")
def rig():
    with BenchRig(quick=True) as rig:
        yield rig


@pytest.mark.slurm
def test_a_quick_run_gives_a_table_json_and_a_plot(tmp_path):
    result = bench("later", "require", "lease", "sweep", "--quick", "--json", tmp_path / "out.json")
    assert result.returncode == 0, result.stderr
    document = json.loads((tmp_path / "out.json").read_text())
    rows = {row["id"]: row for row in document["rows"]}

    assert rows.pop("required_step")["figures"]["overhead"].keys() == {"auto", "require"}
    assert list(rows) == ["later_steps_20ms", "lease_round_trip", "sweep"]
    assert document["errors"] == {}
    assert document["hardware"]["cores"] >= 1
    assert {"slurm", "munge", "python", "replay", "released"} <= document["versions"].keys()
    for row in rows.values():
        assert row.keys() == {"id", "work", "target", "met", "result", "figures"}
        assert row["met"] is None
        assert row["result"][0] in result.stdout
        assert row["figures"]["ms"]["ours"].keys() == {"median", "p95", "max", "samples", "rounds"}
    added = rows["later_steps_20ms"]["figures"]["overhead"]
    assert added["ours"].keys() == added["released"].keys() == {"value", "low", "high"}
    sizes = rows["lease_round_trip"]["figures"]["reply_bytes"]
    assert sizes["floor"] == pytest.approx(sizes["ours"], abs=16)

    plot.draw(document, tmp_path / "out.svg")
    labels = set(ElementTree.parse(tmp_path / "out.svg").getroot().itertext())
    assert {"FM at 20 ms", "Sweep of 30 orphans"} <= labels


@pytest.mark.slurm
@pytest.mark.timeout(600)
def test_each_brief_row_has_an_arm_of_the_release(tmp_path):
    groups = [name for name in BRIEF if name not in NEED_STOCK_BUILD]
    result = bench(*groups, "--brief", "--quick", "--json", tmp_path / "out.json")
    assert result.returncode == 0, result.stderr
    rows = {row["id"]: row for row in json.loads((tmp_path / "out.json").read_text())["rows"]}

    assert list(rows) == [
        *("later_steps_20ms", "quiet_step", "first_step", "sweep"),
        *("burst", "burst_leased_job", "sustained", "memory"),
    ]
    for figures in (row["figures"] for row in rows.values()):
        (unit,) = figures.keys() & {"ms", "requests_per_second", "resident_mib"}
        assert {"ours", "released"} <= figures[unit].keys()


def test_waiting_steps_are_measured_in_line_and_until_all_are_served(rig):
    cost, recovery, leased = (row.figures for row in waiting.many_steps(rig))
    assert cost["waiting"]["threads"] >= cost["none"]["threads"] > 1
    assert recovery["fm_requests"] >= 2 * cost["steps"]  # a GET and a POST each
    assert leased["ms"].keys() == {"none", "waiting"}


def test_a_step_that_cannot_wait_is_not_counted_as_waiting(rig):
    slurm = rig.fake_slurm()
    daemon, driver = rig.daemon(rig.simulator(), slurm.env), Driver(rig, slurm.cluster)
    with pytest.raises(WorkNotDone, match="has no job 7"), driver.waiting(daemon, range(7, 8), 0):
        pass


@pytest.mark.slurm
def test_a_quiet_step_that_needed_no_confirmation_is_not_timed_as_one():
    with BenchRig(quick=True) as rig:
        rig.versions["ours"] = rig.versions["released"]  # which confirms no lease
        with pytest.raises(WorkNotDone, match=r"quiet job's step, ours: wanted \{'GET': 2"):
            list(quiet.later_step(rig))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "choose from later"),
        (["lease", "--plot", "out.svg"], "needs the groups later and sweep"),
        (["--json", "no/such/folder.json"], "a folder that exists"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, message):
    result = bench(*arguments)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.slurm
def test_a_launch_without_a_grant_is_not_timed_as_one(rig):
    launcher = Launcher(rig)
    job = allocate(launcher.cluster)
    with pytest.raises(WorkNotDone, match="running without hardware collectives"):
        launcher.step(job)  # no daemon is running
    launcher.unplug()
    with pytest.raises(WorkNotDone, match="number of variables"):
        launcher.series(job, 1, granted=True)


def test_a_cleanup_that_leaves_a_record_is_not_timed(rig):
    sim, slurm = rig.simulator(), rig.fake_slurm()
    slurm.put([FakeJob(2)])
    with pytest.raises(WorkNotDone, match="wrongly kept"):
        checked_cleanup(rig, sim, rig.config(sim), slurm.env, ["fake-1", "fake-2"])


def test_a_refusal_is_not_timed_as_a_grant(rig):
    slurm = rig.fake_slurm()
    port = rig.daemon(rig.simulator(), slurm.env).address.port
    driver = Driver(rig, slurm.cluster)
    for mode in "grant", "pair", "library":
        with pytest.raises(WorkNotDone, match="has no job 7"):
            driver.run(mode, port, [7], 1)

    slurm.put([FakeJob(1), FakeJob(2)])
    (refusal,) = driver.run("burst", port, [1], 2).refusals
    assert "has no job 3" in refusal


def test_a_replay_that_the_fabric_manager_turns_down_is_not_timed(rig):
    sim = rig.simulator()
    sim.pool = 0
    with pytest.raises(WorkNotDone, match=r"POST.*507"):
        Replay(sim).first_step("prod-1")
