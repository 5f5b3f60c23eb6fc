"""The private cluster that the demo and the other tests stand on."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import requests

import slingshot
from slingshot.errors import SlingshotError
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import only_loopback_is_up
from slingshot.sandbox.processes import find_program
from tests.support.network import outside_network
from tests.support.sandbox import Cluster
from tests.support.users import OTHER_USER, USER, uid_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

# Runs a cluster whose tasks detach a child and ignore SIGTERM, until stdin closes.
OWNER = """
import pathlib, sys
from slingshot.sandbox.cluster import Cluster
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import enter_private_network

folder = pathlib.Path(sys.argv[1])
enter_private_network()
with Munged(folder / "m") as munged, Cluster(folder / "c", munged, nodes=2) as cluster:
    task = "trap '' TERM; (setsid sleep 600 &); echo up; sleep 600"
    srun = cluster.popen("srun", "-N2", "sh", "-c", task)
    print(srun.stdout.readline().strip(), srun.stdout.readline().strip(), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, stepmgr):
    with Cluster(make_public_dir(), munged, stepmgr=stepmgr) as cluster:
        yield cluster


@pytest.fixture
def private(shared_cluster):
    yield shared_cluster
    print(shared_cluster.logs())
    shared_cluster.cancel_all()


def submit(cluster, script, *options):
    return cluster.run("sbatch", "--parsable", *options, "--wrap", script).stdout.strip()


def job_state(cluster, job):
    return cluster.run("squeue", "-h", "-j", job, "-o", "%T").stdout.strip()


def programs_in(namespace):
    """The names of the live processes in a network namespace."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "ns/net") == namespace:
                names.append((process / "comm").read_text().strip())
        except OSError:
            continue
    return names


@pytest.mark.parametrize("user", ["root", USER, OTHER_USER])
def test_srun_runs_on_every_node_as_the_caller(private, user):
    result = private.run("srun", "-N4", "sh", "-c", "echo $SLURMD_NODENAME $(id -u)", user=user)
    assert sorted(result.stdout.splitlines()) == [f"n{n} {uid_of(user)}" for n in (1, 2, 3, 4)]
    assert result.stderr == ""


def test_jobs_share_nodes_until_all_are_cancelled(private):
    jobs = [submit(private, "sleep 600", "-N4", "-p", name) for name in ("main", "hidden")]
    submit(private, "sleep 600", "--array=1-3", "--hold")
    submit(private, "sleep 600", "-N1", ":", "-N1")
    wait_for(lambda: {job_state(private, job) for job in jobs} == {"RUNNING"}, "both jobs")
    assert set(private.node_states().values()) == {"mixed"}
    private.cancel_all()
    assert private.run("squeue", "-h", "-a").stdout == ""
    assert private.node_states() == dict.fromkeys(["n1", "n2", "n3", "n4"], "idle")


def test_a_requeued_job_runs_again(private):
    runs = private.workdir / "runs"
    runs.touch()
    job = submit(private, f"srun sh -c 'echo ${{SLURM_RESTART_COUNT:-0}} >> {runs}; sleep 600'")
    wait_for(runs.read_text, "the first run")
    private.requeue(job)
    wait_for(lambda: len(runs.read_text().split()) > 1, "the second run")
    assert runs.read_text().split() == ["0", "1"]


def test_a_heterogeneous_step_spans_its_components(private):
    task = ("printenv", "SLURM_PROCID")
    result = private.run("srun", "-N1", *task, ":", "-N2", *task)
    assert sorted(result.stdout.split()) == ["0", "1", "2"]


def test_stepmgr_is_on_exactly_when_asked(private, stepmgr):
    job = submit(private, "sleep 600", "-N2")
    wait_for(lambda: job_state(private, job) == "RUNNING", "the job")
    assert ("StepMgrEnabled=Yes" in private.run("scontrol", "show", "job", job).stdout) == stepmgr


def test_slurm_signals_only_a_steps_process_group(private):
    config = private.run("scontrol", "show", "config").stdout
    assert re.search(r"ProctrackType += (\S+)", config)[1] == "proctrack/pgid"


def test_slurmrestd_lists_jobs_only_for_a_token(private):
    job = submit(private, "true", "--hold")
    url = private.start_restd()
    with requests.Session() as http:
        http.trust_env = False
        login = {"X-SLURM-USER-NAME": "root", "X-SLURM-USER-TOKEN": private.token("root")}
        paths = http.get(f"{url}/openapi/v3", headers=login).json()["paths"]
        route = max(path for path in paths if path.rstrip("/").endswith("/jobs"))
        jobs = http.get(url + route, headers=login).json()["jobs"]
        assert int(job) in [entry["job_id"] for entry in jobs]
        assert not http.get(url + route).ok


def test_a_job_outlives_a_restart_of_the_controller(private):
    job = submit(private, "sleep 600")
    wait_for(lambda: job_state(private, job) == "RUNNING", "the job")
    private.stop_controller()
    assert private.run("scontrol", "ping", check=False).returncode != 0
    private.start_controller()
    assert job_state(private, job) == "RUNNING"


def test_a_failed_command_is_reported_with_its_message(private):
    with pytest.raises(SlingshotError, match=r"(?i)invalid partition"):
        private.run("srun", "-p", "absent", "true")


def test_the_epilog_runs_as_an_unprivileged_slurm_user(public_dir, munged, stepmgr):
    epilog = public_dir / "epilog"
    epilog.write_text(f"#!/bin/sh\n/usr/bin/id -un > {public_dir}/work/who\n")
    epilog.chmod(0o755)
    with Cluster(public_dir, munged, nodes=1, stepmgr=stepmgr, epilog=epilog) as cluster:
        cluster.run("srun", "true")
        who = cluster.workdir / "who"
        assert wait_for(lambda: who.exists() and who.read_text(), "the epilog") == "slurm\n"


def test_a_second_cluster_has_its_own_settings(private, public_dir, munged, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    with Cluster(public_dir, munged, name="test", nodes=1, extra_conf=["killwait=7"]) as second:
        assert second.run("srun", "printenv", "SLURM_CLUSTER_NAME").stdout == "test\n"
        assert private.run("srun", "printenv", "SLURM_CLUSTER_NAME").stdout == "prod\n"
        config = second.run("scontrol", "show", "config")
        assert "KillWait = 7 sec" in " ".join(config.stdout.split())
        assert config.stderr == ""
        assert "SQUEUE_USERS" not in second.env


def test_a_step_spans_64_nodes(public_dir, munged, stepmgr):
    with Cluster(public_dir, munged, nodes=64, stepmgr=stepmgr) as cluster:
        names = cluster.run("srun", "-N64", "printenv", "SLURMD_NODENAME").stdout.split()
    assert len(set(names)) == 64


def test_daemons_outlive_the_thread_that_started_them(public_dir, munged):
    cluster = Cluster(public_dir, munged, nodes=1)
    starter = threading.Thread(target=cluster.start)
    starter.start()
    starter.join()
    try:
        assert cluster.run("srun", "echo", "alive").stdout == "alive\n"
    finally:
        cluster.stop()


@pytest.mark.parametrize(
    "ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s and s.name
)
def test_nothing_is_left_running_however_the_owner_ends(public_dir, ending):
    command = [sys.executable, "-c", OWNER, public_dir]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        assert owner.stdout.readline() == "up up\n"
        # While it is held open, the kernel cannot reuse the namespace's inode number.
        with open(f"/proc/{owner.pid}/ns/net") as held:
            namespace = os.readlink(f"/proc/self/fd/{held.fileno()}")
            assert {"munged", "slurmstepd", "srun", "sleep"} <= set(programs_in(namespace))
            if ending:
                owner.send_signal(ending)
            else:
                owner.stdin.close()
            owner.wait()
            wait_for(lambda: not programs_in(namespace), "the cluster's processes to end")


def test_an_ordinary_user_can_run_a_cluster(private, public_dir):
    # The checkout and its Python may lie in a home folder that other users cannot enter.
    shutil.copytree(Path(slingshot.__file__).parent, public_dir / "slingshot", symlinks=True)
    private.run("chmod", "-R", "a+rX", public_dir)
    command = ("/usr/bin/python3", "-c", OWNER, private.workdir / "own")
    assert private.run(*command, user=USER, cwd=public_dir).stdout == "up up\n"


def test_only_a_child_that_asks_leaves_the_private_network():
    assert only_loopback_is_up()
    command = ["readlink", "/proc/self/ns/net"]
    inside = subprocess.check_output(command, text=True).strip()
    outside = subprocess.check_output(command, text=True, preexec_fn=outside_network).strip()
    assert inside == os.readlink("/proc/self/ns/net") != outside


def test_munged_stops_and_keeps_its_key_over_a_restart(public_dir):
    with Munged(public_dir) as munged:
        credential = subprocess.check_output(["munge", "-S", munged.socket, "-s", "hello"])
        munged.stop()
        with socket.socket(socket.AF_UNIX) as probe:
            assert probe.connect_ex(str(munged.socket)) != 0
        munged.start()
        decoded = subprocess.check_output(["unmunge", "-S", munged.socket], input=credential)
    assert decoded.endswith(b"hello")


def test_a_bad_setting_is_reported_in_slurms_words(public_dir, munged):
    with pytest.raises(SlingshotError, match="NoSuchKey"):
        Cluster(public_dir, munged, extra_conf=["NoSuchKey=1"]).start()


def test_a_folder_too_long_for_sockets_is_refused(public_dir, munged):
    with pytest.raises(SlingshotError, match="use a shorter one"):
        Cluster(public_dir / ("x" * 80), munged).start()


def test_a_missing_program_names_its_package():
    with pytest.raises(SlingshotError, match="in the package slurm-absent"):
        find_program("slurm-absent")
