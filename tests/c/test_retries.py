"""Both clients keep asking an absent daemon for a step that requires collectives."""

import re
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from slingshot.config import Address
from slingshot.errors import TryAgain
from slingshot.protocol import client as python_client
from slingshot.sandbox.network import free_port
from slingshot.slurm.plugstack import PluginSettings
from tests.c.driver import GRANTED, SOON_MS, UNAVAILABLE
from tests.c.fake_daemon import (
    GRANT,
    dead_address,
    frame,
    frozen,
    healthy,
    replying,
)
from tests.support.users import OTHER_USER
from tests.support.waiting import wait_for


def in_turn(*scripts):
    """Each script answers one request, and the last one answers all the rest."""
    remaining = list(scripts)
    return lambda call: (remaining.pop(0) if len(remaining) > 1 else remaining[0])(call)


def resetting(call):
    call.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def stopping(call):
    call.send(frame(b"!the daemon is stopping"))


BUSY = replying(status="unavailable", code="busy", reason="too many requests")
AWAY = {
    "closed": lambda call: None,
    "cut body": lambda call: call.send(frame(b"MUNGE:abc")[:-1]),
    "reset": resetting,
    "stopping": stopping,
    "busy": BUSY,
}


@pytest.mark.parametrize("kind", AWAY)
def test_only_a_required_step_asks_again(ask, daemon, kind):
    relaxed, strict = (daemon(in_turn(AWAY[kind], AWAY[kind], healthy)) for _ in range(2))
    assert (ask("grant", relaxed)["grant"], relaxed.connections) == ("unavailable", 1)
    assert ask("grant", strict, require=1) == GRANTED
    requests = strict.requests("grant")
    assert len({request["nonce"] for request in requests}) == 3
    first, second, third = (int(request["wait_ms"]) for request in requests)
    assert first - second >= 10
    assert second - third >= 20


@pytest.mark.parametrize(
    "script",
    [
        UNAVAILABLE,
        replying(status="refused", code="busy", reason="no"),
        replying(user=OTHER_USER, **GRANT),
        replying(**GRANT | {"token": None}),
        lambda call: call.send(b"HTTP/1.1 400 Bad\r\n"),
        lambda call: call.send(frame(b"not MUNGE")),
    ],
)
def test_required_step_does_not_repeat_what_cannot_improve(ask, daemon, script):
    server = daemon(script)
    assert ask("grant", server, require=1)["grant"] != "ok"
    assert server.connections == 1


@pytest.mark.parametrize("other", [frozen, UNAVAILABLE, stopping])
@pytest.mark.parametrize("host", ["127.0.0.1", "returns.test"])
def test_required_step_waits_for_any_listed_daemon_to_start(command, daemon, other, host):
    port, second = free_port(), daemon(other)
    argv = command("grant", f"{host}:{port}", second, require=1)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: second.calls, "the first server to have failed")
            daemon(port=port)
            assert process.communicate(timeout=60)[0].startswith("grant=ok\n")
        finally:
            process.kill()


def test_required_step_names_each_cause_at_its_deadline(ask, daemon):
    dead, leaving = dead_address(), daemon(stopping)
    first, second = ask("grant", dead, leaving, require=1, timeout_ms=SOON_MS)["error"].split("; ")
    assert re.fullmatch(rf"daemon {dead}: .*cannot connect: Connection refused\)?", first)
    assert re.fullmatch(rf"daemon {leaving.address}: .*the daemon is stopping\)?", second)
    # The pauses are at least 10, 20, 40, 80, 100, 100... ms.
    assert 1 < leaving.connections <= 3 + 10


@pytest.mark.parametrize(
    ("then", "latest"), [(frozen, "timed out waiting for a reply"), (UNAVAILABLE, "is down")]
)
def test_reason_includes_the_failure_that_used_up_the_time(ask, daemon, then, latest):
    error = ask("grant", daemon(in_turn(BUSY, then)), require=1, timeout_ms=2 * SOON_MS)["error"]
    assert error.endswith(f"{latest} (before that: too many requests)")


@pytest.fixture
def ask_in_python(munged):
    def run(*ports, persist=True, timeout=60):
        servers = tuple(Address("127.0.0.1", port) for port in ports)
        client = python_client.Client(
            PluginSettings(servers, timeout_ms=round(timeout * 1000), **munged.settings)
        )
        return client.ask("grant", persist=persist, job=7)["status"]

    return run


@pytest.mark.parametrize("kind", AWAY)
def test_python_client_asks_again_only_if_told_to(ask_in_python, daemon, kind):
    relaxed, strict = (daemon(in_turn(AWAY[kind], AWAY[kind], healthy)) for _ in range(2))
    with pytest.raises(TryAgain):
        ask_in_python(relaxed.port, persist=False)
    assert ask_in_python(strict.port) == "granted"
    assert (relaxed.connections, strict.connections) == (1, 3)


@pytest.mark.parametrize("script", [UNAVAILABLE, replying(user=OTHER_USER, **GRANT)])
def test_python_client_does_not_repeat_what_cannot_improve(ask_in_python, daemon, script):
    server = daemon(script)
    with pytest.raises(TryAgain):
        ask_in_python(server.port)
    assert server.connections == 1


@pytest.fixture
def skipped(monkeypatch):
    """The seconds in this list are added to the Python client's clock."""
    leaps = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(leaps), sleep=time.sleep)
    monkeypatch.setattr(python_client, "time", clock)
    return leaps


@pytest.mark.parametrize("other", [frozen, UNAVAILABLE, stopping])
def test_python_client_waits_for_any_listed_daemon_to_start(
    ask_in_python, daemon, other, skipped, monkeypatch
):
    port, second = free_port(), daemon(other)
    receive = python_client._receive_frame

    def receive_without_the_wait(connection, deadline):
        if other is frozen and connection.getpeername()[1] == second.port:
            wait_for(lambda: first, "the first server to start")
            skipped.append(deadline - python_client.time.monotonic())
        return receive(connection, deadline)

    first = None
    monkeypatch.setattr(python_client, "_receive_frame", receive_without_the_wait)
    with ThreadPoolExecutor() as pool:
        status = pool.submit(ask_in_python, port, second.port)
        wait_for(lambda: second.calls, "the first server to have failed")
        first = daemon(port=port)
        assert status.result() == "granted"


def test_python_client_names_each_cause_at_its_deadline(ask_in_python, daemon, skipped):
    # Each pause takes as much of the minute as it would of a second.
    python_client.time.sleep = lambda seconds: skipped.append(60 * seconds)
    leaving = daemon(stopping)
    with pytest.raises(TryAgain, match=r"Connection refused; .*the daemon is stopping"):
        ask_in_python(free_port(), leaving.port, timeout=60)
    assert 1 < leaving.connections <= 10
