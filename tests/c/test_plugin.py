"""What the plugin asks, says and sets on a real Slurm cluster, against a scripted daemon."""

import shlex

import pytest

from slingshot.admin.install.build import build_plugin
from tests.c.fake_daemon import (
    GRANT,
    FakeDaemon,
    dead_address,
    frozen,
    lines,
    replying,
    variables_of,
)
from tests.support.sandbox import Cluster
from tests.support.users import USER, uid_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

# One short line per task, so that the tasks' output cannot interleave.
SHOW = ["sh", "-c", "echo task $(env | grep -e ^FI_CXI -e hwcoll_verdict)"]
SHOW_TEXT = shlex.join(SHOW)
STALE = dict.fromkeys(variables_of(0), "stale")
CARRIER = "_SLURM_SPANK_OPTION_slingshot_hwcoll_verdict"
WITHOUT = "srun: slingshot: running without hardware collectives: "
REQUIRED = "srun: error: slingshot: hardware collectives are required but not available: "


@pytest.fixture(scope="module")
def plugin(make_public_dir):
    return build_plugin(make_public_dir())[0]


@pytest.fixture(scope="module")
def cluster(make_public_dir, munged, stepmgr):
    # Between clusters, Slurm takes MUNGE's socket from this key.
    conf = [f"AccountingStoragePass={munged.socket}"]
    with Cluster(make_public_dir(), munged, stepmgr=stepmgr, extra_conf=conf) as cluster:
        yield cluster


@pytest.fixture
def configure(cluster, plugin, munged):
    def write(arguments):
        cluster.set_plugstack(f"optional {plugin} munge_socket={munged.socket} {arguments}")

    yield write
    # This also fails if a node was drained.
    cluster.cancel_all()


@pytest.fixture
def daemon(munged, configure, clock):
    with FakeDaemon(munged, clock=clock) as daemon:
        configure(f"server={daemon.address} min_nodes=2 timeout_ms=30000")
        yield daemon


def run_batch(cluster, *arguments, **options):
    """As `sbatch --wait`, but that looks only after 2, 10 and 42 s."""
    job = cluster.run("sbatch", "--parsable", *arguments, **options).stdout.strip()

    def ending():
        state = cluster.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").stdout.strip()
        return state in ("COMPLETED", "FAILED") and state

    assert wait_for(ending, f"job {job} to end", 60) == "COMPLETED"


def tasks(result):
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("task")]
    return [dict(word.split("=", 1) for word in row[1:]) for row in rows]


def messages(result):
    return [line for line in result.stderr.splitlines() if "slingshot" in line]


def test_step_is_granted_then_released_as_its_owner(cluster, daemon):
    own = {"FI_CXI_COLL_FABRIC_MGR_CACERT": "mine"}
    result = cluster.run("srun", "-vvv", "-N2", *SHOW, user=USER, env=STALE | own)
    assert tasks(result) == [variables_of(0) | own] * 2
    assert GRANT["token"] not in result.stderr + cluster.logs()
    grant, release = daemon.await_request("grant"), daemon.await_request("release")
    assert [grant[key] for key in ("cluster", "nodes", "mode")] == ["prod", "2", "auto"]
    assert (release["name"], release["step"]) == ("prod-7", "0")
    assert {call.uid for call in daemon.calls} == {uid_of(USER)}


@pytest.mark.parametrize(
    ("launch", "nodes"),
    [
        ("srun --export=NONE -N1 {0} : --export=NONE -N2 {0}", 3),
        ("salloc -N3 srun -N1 {0} : -N1 {0}", 2),
        ("salloc -N1 : -N2 srun --het-group=0,1 {0}", 3),
        ("salloc -N1 : -N2 srun --het-group=1 {0}", 2),
    ],
)
def test_heterogeneous_step_is_one_request_for_the_leader(cluster, daemon, launch, nodes):
    program = cluster.workdir / "show"
    program.write_text(f"#!/bin/sh\necho leader $SLURM_JOB_ID\n{SHOW_TEXT}\n")
    program.chmod(0o755)
    result = cluster.run(*launch.format(program).split())
    assert tasks(result) == [variables_of(0)] * nodes
    request = daemon.await_request("grant")
    assert request["nodes"] == str(nodes)
    assert result.stdout.count(f"leader {request['job']}\n") == nodes


def test_sruns_own_mode_holds_for_every_component(cluster, daemon):
    srun = ["srun", "--hwcoll=require", "-N1", "true", ":", "-N1", "true"]
    cluster.run("salloc", "--hwcoll=off", "-N2", *srun)
    assert daemon.await_request("grant")["mode"] == "require"


def test_job_on_another_cluster_is_asked_for_under_that_name(cluster, daemon):
    conf = dict(line.split("=", 1) for line in cluster.conf.read_text().split() if "=" in line)
    # What `salloc -M other` leaves for srun. The last field is Slurm's protocol version.
    protocol = {(22, 5): 38, (24, 11): 42}.get(cluster.release, 44) << 8
    other = f"other:127.0.0.1:{conf['SlurmctldPort']}:{protocol}"
    cluster.run("srun", "-N2", "true", env={"SLURM_WORKING_CLUSTER": other})
    assert daemon.await_request("grant")["cluster"] == "other"


@pytest.mark.parametrize("options", [["-N1", "--hwcoll=auto"], ["-N2", "--hwcoll=off"]])
def test_small_or_unwilling_step_makes_no_connection(cluster, daemon, options):
    result = cluster.run("srun", *options, *SHOW, env=STALE)
    assert tasks(result) in ([{}], [{}, {}])
    assert (result.stderr, daemon.connections) == ("", 0)


def test_a_required_step_below_min_nodes_follows_the_daemons_threshold(cluster, daemon, configure):
    def small():
        result = cluster.run("srun", "-N1", "--hwcoll=require", *SHOW, check=False)
        return result.returncode, tasks(result), messages(result)

    assert small() == (0, [variables_of(0)], [])
    daemon.script = replying(status="refused", code="no_quota", reason="a rule")
    assert small() == (1, [], [f"{REQUIRED}a rule"])
    for status, code in (
        ("skipped", None),
        ("unavailable", "wrong_cluster"),
        ("refused", "disabled"),
    ):
        daemon.script = replying(status=status, code=code, reason="no")
        assert small() == (0, [{}], [])
    assert len(daemon.requests("grant")) == 5
    configure(f"server={dead_address()} min_nodes=2 timeout_ms=600000")
    assert small() == (0, [{}], [])


def test_default_off_needs_the_option(cluster, daemon, configure):
    configure(f"server={daemon.address} min_nodes=2 default=off timeout_ms=30000")
    assert tasks(cluster.run("srun", "-N2", *SHOW)) == [{}] * 2
    assert tasks(cluster.run("srun", "-N2", "--hwcoll=auto", *SHOW)) == [variables_of(0)] * 2


def test_skipped_step_runs_silently_even_if_required(cluster, daemon):
    daemon.script = replying(status="skipped", reason="small")
    result = cluster.run("srun", "-N2", "--hwcoll=require", *SHOW)
    assert (tasks(result), result.stderr, daemon.connections) == ([{}] * 2, "", 1)


def test_batch_script_has_nothing_and_passes_its_mode_on(cluster, daemon):
    script = f"#!/bin/sh\n{SHOW_TEXT}\nsrun --export=ALL {SHOW_TEXT}\n"
    options = ["-N2", "--hwcoll=require", "--export=FI_CXI_COLL_JOB_ID=stale", "-o", "batch.out"]
    run_batch(cluster, *options, input=script)
    assert tasks(cluster.run("cat", "batch.out")) == [{}, variables_of(0), variables_of(0)]
    assert daemon.await_request("grant")["mode"] == "require"


def test_interactive_step_is_not_asked_for(cluster, daemon):
    result = cluster.run("salloc", "-N2", "srun", "--interactive", "--preserve-env", *SHOW)
    assert (tasks(result), daemon.connections) == ([{}], 0)


def test_sallocs_command_inherits_nothing(cluster, daemon):
    assert tasks(cluster.run("salloc", "-N1", *SHOW, env=STALE)) == [{}]


@pytest.mark.parametrize("by_export", [False, True])
def test_users_own_carrier_is_ignored(cluster, daemon, by_export):
    forged = lines({"v": 1, "verdict": "granted", **GRANT}).decode()
    if by_export:
        result = cluster.run("srun", f"--export=ALL,{CARRIER}={forged}", *SHOW)
    else:
        result = cluster.run("srun", *SHOW, env={CARRIER: forged})
    assert tasks(result) == [{}]


def test_frozen_daemon_costs_one_line(cluster, daemon, configure, clock, clock_library):
    daemon.script = frozen
    configure(f"server={daemon.address} min_nodes=2 timeout_ms=500")
    held = {"LD_PRELOAD": clock_library, "HELD_CLOCK_IN": "spank_slingshot.so", **clock.env}
    result = cluster.run("srun", "-N2", *SHOW, env=STALE | held)
    assert tasks(result) == [{}] * 2
    assert result.stderr == f"{WITHOUT}daemon {daemon.address}: timed out waiting for a reply\n"
    assert daemon.connections == 1


def test_require_fails_the_step_once_and_the_allocation_goes_on(cluster, daemon):
    daemon.script = replying(status="refused", code="pool", reason="the pool is full")
    script = f"srun {SHOW_TEXT}; echo status $?; srun --hwcoll=off {SHOW_TEXT}"
    result = cluster.run("salloc", "-N2", "-n4", "--hwcoll=require", "sh", "-c", script)
    assert result.stdout == "status 1\n" + "task\n" * 4
    assert messages(result) == [f"{REQUIRED}the pool is full"]


def test_bad_argument_warns_once_and_fails_only_require(cluster, configure):
    configure(f"server={dead_address()} min_nodes=2 timeout_ms=soon")
    reason = (
        'plugstack.conf: bad argument "timeout_ms=soon": expected milliseconds, from 1 to 600000'
    )
    relaxed = cluster.run("salloc", "-N2", "--hwcoll=auto", "srun", *SHOW)
    assert (tasks(relaxed), messages(relaxed)) == ([{}] * 2, [WITHOUT + reason])
    strict = cluster.run("srun", "-N2", "--hwcoll=require", *SHOW, check=False)
    assert (strict.returncode, tasks(strict), messages(strict)) == (1, [], [REQUIRED + reason])
    run_batch(cluster, "-N2", "--wrap", "srun true")


def test_unknown_mode_is_refused_with_the_choices(cluster, daemon):
    result = cluster.run("sbatch", "--hwcoll=on", "--wrap", "true", check=False)
    assert result.returncode != 0
    assert "--hwcoll takes auto, off or require" in result.stderr
