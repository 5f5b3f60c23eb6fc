"""The C client's wait, and its patience with a daemon that is at work, against scripted daemons."""

import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from slingshot.errors import PASSING, Code
from tests.c.driver import GRANTED, NO_VARIABLES, SOON_MS
from tests.c.fake_daemon import dead_address, frozen, healthy, replying
from tests.support.waiting import wait_for


def in_turn(*scripts):
    """The last script serves all further requests."""
    rest = list(scripts)
    return lambda call: (rest.pop(0) if len(rest) > 1 else rest[0])(call)


def refusing(code, status="refused", **fields):
    return replying(status=status, code=code, reason=f"because of {code}", **fields)


def keys(server, *names):
    return [tuple(request.get(name) for name in names) for request in server.requests("grant")]


def test_each_cause_is_told_once_and_all_but_the_first_request_are_held(ask, daemon):
    full, paused = refusing("pool_full"), refusing("paused", "unavailable")
    server = daemon(in_turn(full, full, paused, paused, healthy))
    result = ask("grant", server, wait=600)
    assert result.pop("cause1") == "600 because of pool_full"
    assert result.pop("cause2").endswith(" because of paused")
    assert result == GRANTED
    causes = "pool_full", "pool_full", "paused", "paused"
    assert keys(server, "cause", "hold_ms") == [("", None), *((cause, "30000") for cause in causes)]
    times = [(int(spent), int(left)) for spent, left in keys(server, "waited_ms", "left_ms")]
    assert times == sorted(times, key=lambda pair: pair[0])
    assert {spent + left for spent, left in times} == {600_000}


@pytest.mark.parametrize("code", Code)
def test_it_waits_for_the_codes_that_the_daemon_calls_passing(ask, daemon, code):
    result = ask("grant", daemon(in_turn(refusing(code), healthy)), wait=600)
    assert result["grant"] == ("ok" if code in PASSING else "refused")


def test_a_final_refusal_is_not_waited_for(ask, daemon):
    server = daemon(in_turn(refusing("slurm_error", "unavailable", final=1), healthy))
    assert ask("grant", server, wait=600)["grant"] == "unavailable"


def test_without_a_wait_the_request_is_an_ordinary_one(ask, daemon):
    server = daemon(refusing("pool_full"))
    assert ask("grant", server, require=1)["grant"] == "refused"
    assert keys(server, "waited_ms", "hold_ms", "progress") == [(None, None, None)]


def test_one_more_try_follows_the_wait_and_decides(ask, daemon):
    def until_the_end(call):
        (healthy if call.request["left_ms"] == "0" else refusing("pool_full"))(call)

    server = daemon(until_the_end)
    assert ask("grant", server, wait=1)["grant"] == "ok"
    assert keys(server, "left_ms", "hold_ms")[-1] == ("0", None)
    assert len(server.calls) < 10  # a daemon that holds nothing is not asked in a tight loop
    result = ask("grant", daemon(refusing("pool_full")), wait=1)
    assert (result["grant"], result["error"]) == ("refused", "because of pool_full")


def test_too_long_a_wait_is_refused(ask, daemon):
    result = ask("grant", daemon(), wait=86401)
    assert result == {"grant": "invalid", "error": "a wait may be 86400 s at most", **NO_VARIABLES}


def test_it_waits_for_a_daemon_to_appear(command, daemon):
    address = dead_address()
    with subprocess.Popen(command("grant", address, wait=600), stdout=-1, text=True) as client:
        assert "Connection refused" in client.stdout.readline()
        daemon(port=int(address.rpartition(":")[2]))
        assert client.stdout.readline() == "grant=ok\n"


def test_the_callers_stop_ends_a_hold(ask, daemon, tmp_path):
    def stop_it(call):
        (tmp_path / "stop").touch()
        frozen(call)

    server = daemon(in_turn(refusing("paused"), stop_it))
    result = ask("grant", server, wait=600, stop_file=tmp_path / "stop")
    assert (result["grant"], result["error"]) == ("unavailable", "the wait was interrupted")
    wait_for(lambda: server.calls[-1].abandoned, "the client to hang up")


def test_after_a_hold_the_other_daemon_is_asked_but_not_for_a_full_pool(ask, daemon):
    down = refusing("fm_error", "unavailable")
    first, second = daemon(down), daemon(in_turn(down, healthy))
    assert ask("grant", first, second, wait=600)["grant"] == "ok"
    assert keys(second, "hold_ms") == [(None,), (None,)]

    full = refusing("pool_full")
    first, second = daemon(in_turn(full, full, full, healthy)), daemon(frozen)
    assert ask("grant", first, second, wait=600)["grant"] == "ok"
    assert keys(first, "hold_ms") == [(None,), *[("30000",)] * 3]


def test_a_daemon_at_work_keeps_the_request_until_it_fails(ask, daemon):
    def at_work(call):
        call.reply(status="working")
        frozen(call)

    first, second = daemon(at_work), daemon()
    assert "timed out" in ask("grant", first, second, timeout_ms=SOON_MS)["error"]
    assert (keys(first, "progress"), second.connections) == ([("1",)], 0)
    second = daemon()
    assert ask("grant", daemon(replying(status="working")), second) == GRANTED
    assert keys(second, "progress") == [(None,)]


@pytest.mark.parametrize("is_answered_meanwhile", [True, False])
def test_time_spent_stopped_is_not_counted(command, daemon, is_answered_meanwhile, clock):
    stopped = threading.Event()

    def once_stopped(call):
        stopped.wait()
        (healthy if is_answered_meanwhile else frozen)(call)

    server = daemon(in_turn(once_stopped, healthy))
    argv, env = command("grant", server, timeout_ms=SOON_MS), os.environ | clock.env
    with subprocess.Popen(argv, env=env, stdout=-1, text=True) as client:
        server.await_request("grant")
        client.send_signal(signal.SIGSTOP)
        status = Path(f"/proc/{client.pid}/status")
        wait_for(lambda: re.search(r"State:\s+T", status.read_text()), "the client to stop")
        stopped.set()
        wait_for(lambda: server.calls[0].answered == is_answered_meanwhile, "the answer")
        clock.skip(2 * SOON_MS)
        client.send_signal(signal.SIGCONT)
        assert client.stdout.readline() == "grant=ok\n"
