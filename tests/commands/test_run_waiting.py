"""How `slingshot-admin run` waits, against scripted daemons and generated Slurm answers."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from slingshot.errors import PASSING
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import free_port
from tests.c.fake_daemon import GRANT, FakeDaemon, dead_address, frame, frozen, healthy, replying
from tests.support.daemon import ADMIN
from tests.support.fake_slurm import FakeJob, FakeSlurm
from tests.support.freezing import stopped
from tests.support.patched import admin_with
from tests.support.users import OTHER_USER
from tests.support.waiting import wait_for

REQUIRE = "--hwcoll=require"
JOBS_WAIT = "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll_wait"
WAITING_KEYS = {"waited_ms", "left_ms", "cause", "hold_ms"}
JOB, SMALL_JOB = 7, 8
# `run` takes any pause of its own for a suspension and asks again, which would upset a script.
NEVER_STOPPED = admin_with({"admin.run.clock._GAP_SECONDS": 600})


def unavailable(code, **more):
    return replying(status="unavailable", code=code, reason=f"({code})", **more)


def refused(code, **more):
    return replying(status="refused", code=code, reason=f"({code})", **more)


def in_turn(*scripts):
    """Each script answers one request, and the last one answers all the rest."""
    remaining = list(scripts)
    return lambda call: (remaining.pop(0) if len(remaining) > 1 else remaining[0])(call)


def holding(script):
    def hold(call):
        call.stopping.wait(int(call.request.get("hold_ms", 0)) / 1000)
        script(call)

    return hold


def stopping(call):
    call.send(frame(b"!the daemon is stopping"))


class Host:
    """A node in a job, with its plugstack.conf."""

    def __init__(self, stack, folder, munged):
        self._stack, self._folder, self.munged = stack, folder, munged
        self.slurm = FakeSlurm(folder / "slurm")
        self.slurm.put([FakeJob(JOB), FakeJob(SMALL_JOB, nodes=1)])
        (folder / "slurm.conf").touch()

    def daemon(self, *scripts, **options):
        return self._stack.enter_context(FakeDaemon(self.munged, in_turn(*scripts), **options))

    def start(self, servers, *options, job=JOB, env=None, admin=NEVER_STOPPED, **arguments):
        """Runs `env` under `run`. The arguments are the plugin's."""
        arguments = {
            "server": ",".join(getattr(server, "address", server) for server in servers),
            **{"min_nodes": 2, "timeout_ms": 30000, "daemon_user": os.getuid()},
            **self.munged.settings,
            **arguments,
        }
        words = " ".join(f"{key}={value}" for key, value in arguments.items())
        (self._folder / "plugstack.conf").write_text(f"optional spank_slingshot.so {words}\n")
        env = {"SLURM_CONF": f"{self._folder}/slurm.conf", "SLURM_JOB_ID": str(job), **(env or {})}
        process = subprocess.Popen(
            ["env", "--default-signal", *admin, "run", *options, "--", "/usr/bin/env", "-0"],
            env=self.slurm.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def run(self, *arguments, **options):
        return outcome_of(self.start(*arguments, **options))


def outcome_of(process):
    """The exit status, the command's environment, and what was said."""
    output, said = process.communicate(timeout=100)
    environment = dict(entry.split("=", 1) for entry in output.split("\0") if entry)
    return process.returncode, environment, said.replace("slingshot-admin: ", "").splitlines()


def assert_granted(process):
    status, environment, said = outcome_of(process)
    assert (status, environment.get("FI_CXI_COLL_MCAST_TOKEN")) == (0, GRANT["token"]), said
    return said


def children_of(pid):
    return [int(one) for one in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_gone(pid):
    with suppress(OSError):
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    return True


@pytest.fixture
def host(public_dir, munged):
    with ExitStack() as stack:
        yield Host(stack, public_dir, munged)


def test_one_step_holds_through_every_passing_cause_and_says_each_once(host):
    codes = sorted(PASSING)
    daemon = host.daemon(
        *(refused(code) for code in codes for _ in range(1 + (code == "paused"))), healthy
    )
    said = assert_granted(host.start([daemon], REQUIRE))
    line = r"waiting up to [0-9]+ s(?: more)? for hardware collectives: \((.*)\)"
    assert [re.fullmatch(line, one)[1] for one in said] == codes
    assert "up to 300 s" in said[0]
    first, *holds = requests = daemon.requests("grant")
    assert {one["step"] for one in requests} == {daemon.await_request("release")["step"]}
    assert first.keys() & (WAITING_KEYS | {"progress"}) == {"waited_ms", "left_ms"}
    assert [one["cause"] for one in holds] == sorted([*codes, "paused"])
    assert all(0 < int(one["hold_ms"]) <= 30000 >= int(one["wait_ms"]) for one in holds)
    waited = [int(one["waited_ms"]) for one in requests]
    assert (waited[0], waited) == (0, sorted(set(waited)))


@pytest.mark.parametrize("script", [holding(refused("pool_full")), refused("pool_full")])
def test_the_wait_ends_with_an_ordinary_request_whether_or_not_the_daemon_holds(host, script):
    daemon = host.daemon(script)
    status, environment, said = host.run([daemon], REQUIRE, "--wait=2")
    assert (status, environment) == (75, {})
    assert said[-1] == "hardware collectives are required but not available: (pool_full)"
    *earlier, last = daemon.requests("grant")
    assert len(earlier) <= 7  # the pauses are at least 0.125, 0.25, 0.5 and 1 s
    assert all(int(one["left_ms"]) > 0 for one in earlier)
    assert (last["left_ms"], "hold_ms" in last) == ("0", False)
    assert min(int(last["waited_ms"]), int(last["wait_ms"])) >= 2000


def test_a_hold_may_outlast_timeout_ms(host, stretch):
    def grant_only_late_in_a_hold(call):
        if "hold_ms" in call.request:
            call.stopping.wait(1.2 * stretch)
        elif call.request["op"] == "grant":
            return refused("pool_full")(call)
        return healthy(call)

    daemon = host.daemon(grant_only_late_in_a_hold)
    assert_granted(host.start([daemon], REQUIRE, timeout_ms=1000 * stretch))
    assert sum("hold_ms" in one for one in daemon.requests("grant")) == 1


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (refused("no_quota"), 1),
        (unavailable("namesake"), 75),
        (unavailable("fm_error", final=1), 75),
        (refused("pool_full", final=1), 75),
        (replying(user=OTHER_USER, **GRANT), 75),
    ],
)
def test_what_waiting_cannot_mend_fails_at_once(host, script, status):
    at_first, later = host.daemon(script), host.daemon(unavailable("paused"), script)
    for daemon, requests in (at_first, 1), (later, 2):
        found, environment, said = host.run([daemon], REQUIRE)
        assert (found, environment, len(said), len(daemon.calls)) == (status, {}, *[requests] * 2)


def test_the_wait_is_the_options_then_the_jobs_then_the_sites(host):
    daemon = host.daemon(healthy)

    def wait_and_passed_on(*options, jobs=None, **arguments):
        env = {JOBS_WAIT: jobs} if jobs else {}
        _, environment, _ = host.run([daemon], *options, env=env, **arguments)
        request = daemon.requests("grant")[-1]
        if not request.keys() & WAITING_KEYS:
            return None, environment.get(JOBS_WAIT)
        seconds = (int(request["waited_ms"]) + int(request["left_ms"])) / 1000
        return round(seconds, -2), environment.get(JOBS_WAIT)

    assert wait_and_passed_on(REQUIRE, require_wait=500) == (500, None)
    assert wait_and_passed_on(REQUIRE, require_wait=0) == (None, None)
    assert wait_and_passed_on(REQUIRE, jobs="600", require_wait=0) == (600, "600")
    assert wait_and_passed_on(REQUIRE, jobs="0") == (None, "0")
    assert wait_and_passed_on(REQUIRE, jobs="soon") == (300, "soon")
    assert wait_and_passed_on(REQUIRE, "--wait=0", jobs="600") == (None, "0")
    assert wait_and_passed_on(jobs="600") == (None, "600")
    assert wait_and_passed_on("--wait=699.5", jobs="600") == (700, "700")
    assert wait_and_passed_on("--wait=1e12") == (86400, "86400")


def test_it_tells_a_daemon_that_it_has_found_none(host):
    daemon = host.daemon(refused("paused"), stopping, healthy)
    assert_granted(host.start([daemon], REQUIRE))
    assert [call.request.get("cause") for call in daemon.calls[:3]] == [None, "paused", "no_daemon"]


def test_it_waits_for_slurm_then_munged_then_the_daemon(host, public_dir):
    port, own = free_port(), Munged(public_dir / "munge")
    host.slurm.set_down()
    process = host.start([f"127.0.0.1:{port}"], "--wait=600", munge_socket=own.socket)
    assert re.search("up to 600 s.*scontrol failed", process.stderr.readline())
    host.slurm.set_down(False)
    assert "MUNGE" in process.stderr.readline()
    with own as host.munged:
        host.daemon(stopping, healthy, port=port)
        assert_granted(process)


def test_it_does_not_wait_for_slurm_to_be_installed(host):
    (host.slurm.bin / "scontrol").unlink()
    daemon, path = host.daemon(healthy), f"{host.slurm.bin}"
    (host.slurm.bin / "env").symlink_to("/usr/bin/env")
    _, environment, (line,) = host.run([daemon], REQUIRE, env={"PATH": path})
    assert (environment, "cannot run scontrol" in line) == ({}, True)


@pytest.mark.parametrize(
    "end_of_hold", [unavailable("fm_error"), unavailable("namesake"), stopping]
)
def test_a_hold_that_its_daemon_cannot_serve_is_followed_by_a_round_to_all(host, end_of_hold):
    first = host.daemon(unavailable("fm_error"), end_of_hold, unavailable("fm_error"))
    second = host.daemon(unavailable("paused"), healthy)
    assert len(assert_granted(host.start([first, second], REQUIRE))) == 1
    assert ["hold_ms" in one for one in first.requests("grant")] == [False, True, False]
    assert ["hold_ms" in one for one in second.requests("grant")] == [False, False]
    assert second.requests("release")


def test_holds_stay_with_the_daemon_that_refused(host):
    first = host.daemon(unavailable("paused"))
    second = host.daemon(refused("pool_full"), refused("queued"), healthy)
    assert_granted(host.start([first, second], REQUIRE))
    assert len(first.calls) == 1


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_ends_the_wait_and_closes_the_hold(host, name):
    daemon, number = host.daemon(refused("pool_full"), frozen), getattr(signal, name)
    process = host.start([daemon], REQUIRE, timeout_ms=600000)
    wait_for(lambda: len(daemon.calls) == 2, "the hold")
    process.send_signal(number)
    assert outcome_of(process)[:2] == (130 if name == "SIGINT" else -number, {})
    wait_for(lambda: daemon.calls[1].abandoned, "the connection to close")


def test_slurms_commands_do_not_outlive_a_wait_that_is_killed(host):
    host.slurm.set_delay(600)
    process = host.start([dead_address()], REQUIRE, timeout_ms=600000)

    def commands():
        with suppress(OSError):
            return [pid for child in children_of(process.pid) for pid in children_of(child)]

    (command,) = wait_for(commands, "scontrol to start")
    process.terminate()
    wait_for(lambda: is_gone(command), "scontrol to end")


@pytest.mark.parametrize("is_required", [False, True])
def test_time_spent_stopped_is_not_counted(host, is_required, stretch):
    options = [REQUIRE, f"--wait={2 * stretch}"] if is_required else []
    daemon = host.daemon(frozen, healthy)
    process = host.start([daemon], *options, admin=ADMIN, timeout_ms=2000 * stretch)
    daemon.await_request("grant")
    (child,) = children_of(process.pid)
    with stopped(process.pid), stopped(child):
        time.sleep(2.1 * stretch)  # this is the input: a stop that outlasts both limits
    assert assert_granted(process) == []
    first, second = daemon.requests("grant")
    assert first["step"] == second["step"]
    assert second.get("left_ms") != "0"


@pytest.mark.parametrize(
    "script",
    [
        replying(status="skipped"),
        *map(unavailable, ["wrong_cluster", "version"]),
        refused("disabled"),
        stopping,
    ],
)
def test_a_small_required_job_asks_once_and_runs_without(host, script):
    daemon = host.daemon(script)
    status, environment, said = host.run([dead_address(), daemon], REQUIRE, job=SMALL_JOB)
    assert (status, said, len(daemon.calls)) == (0, [], 1)
    assert "FI_CXI_COLL_JOB_ID" not in environment


def test_a_small_job_that_the_daemon_would_serve_is_like_any_other(host):
    daemon = host.daemon(refused("no_quota"), unavailable("fm_error"), stopping, stopping, healthy)
    assert (host.run([daemon], job=SMALL_JOB)[0], daemon.calls) == (0, [])
    assert host.run([daemon], REQUIRE, job=SMALL_JOB)[:2] == (1, {})
    assert len(assert_granted(host.start([daemon], REQUIRE, job=SMALL_JOB))) == 2


def test_a_small_job_that_a_daemon_has_not_skipped_never_runs_without(host):
    first, second = (
        host.daemon(unavailable("namesake"), stopping),
        host.daemon(stopping, stopping, healthy),
    )
    assert_granted(host.start([first, second], REQUIRE, job=SMALL_JOB))


def working(seconds, script):
    """Says that it is working, and answers `seconds(all that it has)` later."""

    def work(call):
        assert call.request["progress"] == "1"
        call.reply(status="working")
        call.stopping.wait(seconds(int(call.request["wait_ms"]) / 1000))
        script(call)

    return work


def test_a_daemon_that_is_working_keeps_the_request_beyond_its_share(host, stretch):
    slow = host.daemon(working(lambda whole: whole / 4, healthy), healthy)
    others = [host.daemon(healthy) for _ in range(5)]
    assert_granted(host.start([slow, *others], timeout_ms=6000 * stretch))
    assert not any(other.connections for other in others)


@pytest.mark.parametrize(
    "script", [frozen, unavailable("too_slow")], ids=["falls silent", "runs out of time"]
)
def test_the_next_daemon_is_not_asked_when_the_time_is_spent(host, script, stretch):
    slow, other = host.daemon(working(lambda whole: whole - 0.1, script)), host.daemon(healthy)
    assert host.run([slow, other], REQUIRE, "--wait=0", timeout_ms=2000 * stretch)[0] == 75
    assert (slow.connections, other.connections) == (1, 0)


@pytest.mark.parametrize(
    "script",
    [
        frozen,
        working(lambda _: 0, stopping),
        working(lambda _: 0, unavailable("fm_error")),
        lambda call: (call.reply(status="working", nonce="another"), frozen(call)),
    ],
    ids=["silent", "stops", "fails", "not to our request"],
)
def test_any_other_daemon_is_passed_over(host, script, stretch):
    others = [host.daemon(healthy) for _ in range(5)]
    assert (
        assert_granted(host.start([host.daemon(script), *others], timeout_ms=6000 * stretch)) == []
    )
