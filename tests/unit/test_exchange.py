"""One request in the daemon: its time, its refusal, and a reply that two threads handle at once."""

import socket
import time
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from slingshot.daemon.exchange import Deferred, Exchange, time_to_answer
from slingshot.errors import Code, ProtocolError, Refused
from slingshot.logs import Trouble
from slingshot.protocol import wire

SIGNED = b"x" * 60_000


class Narrow(socket.socket):
    """Takes a part of a long reply at a time."""

    def send(self, data):
        return super().send(data[:20_000])


@pytest.mark.parametrize("seconds_left", [0, 0.25, 60])
def test_reply_that_is_partly_sent_during_a_tick_goes_on_at_the_next(seconds_left, monkeypatch):
    monkeypatch.setattr("slingshot.daemon.exchange._SEND_SECONDS", 600)
    auth = SimpleNamespace(accept=lambda _: (0, wire.encode({"op": "grant"}), lambda _: SIGNED))
    ready, unfinished = Future(), {}

    def finish_meanwhile():
        ready.set_result(None)
        return seconds_left

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 30) as client,
        Narrow(fileno=listener.accept()[0].detach()) as connection,
    ):
        exchange = Exchange(connection, auth, Trouble("it"), unfinished)
        exchange.decode(b"")
        exchange.serve(lambda *_: Deferred(ready, finish_meanwhile, lambda: {"status": "ok"}))
        now = time.monotonic()
        while unfinished:
            assert exchange.is_due(now)
            if work := exchange.overdue(now, stuck=False):
                work()
        with client.makefile("rb") as received:
            assert received.read() == wire.frame(SIGNED)


def test_a_request_that_was_turned_away_keeps_no_place_in_line():
    auth = SimpleNamespace(
        accept=lambda _: (0, wire.encode({"op": "grant"}), None), signer="munged"
    )
    left, unfinished = [], {}
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 30),
        listener.accept()[0] as connection,
    ):
        connection.setblocking(False)
        exchange = Exchange(connection, auth, Trouble("it"), unfinished)
        exchange.overdue(time.monotonic() + 60, stuck=True)
        exchange.decode(b"")
        exchange.serve(lambda *_: Deferred(Future(), lambda: 60, dict, lambda: left.append(True)))
    assert (left, unfinished) == ([True], {})


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (Refused(Code.NOT_ADMIN, "no"), "refused", "not_admin"),
        (Refused(Code.VERSION, "no"), "unavailable", "version"),
        (ProtocolError("no"), "refused", "bad_request"),
        (KeyError("a bug"), "unavailable", "internal"),
    ],
)
def test_what_is_raised_becomes_a_refusal(error, status, code, is_deferred, caplog):
    auth = SimpleNamespace(accept=lambda _: (0, wire.encode({"op": "end"}), bytes))
    (failed := Future()).set_exception(error)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 30) as client,
        client.makefile("rb") as received,
    ):
        exchange = Exchange(listener.accept()[0], auth, Trouble("it"), {})
        exchange.decode(b"")
        deferred = Deferred(failed, lambda: 60, failed.result)
        exchange.serve(lambda *_: deferred if is_deferred else failed.result())
        reply = wire.decode(received.read()[wire.HEADER_BYTES :])
    assert (reply["status"], reply["code"]) == (status, code)
    assert ("it failed" in caplog.text) == (code == "internal")


@pytest.mark.parametrize(
    ("asked", "seconds"), [({}, 2.9), ({"wait_ms": "3000"}, 2.9), ({"wait_ms": "100"}, 0.08)]
)
def test_the_daemon_leaves_time_for_its_reason_to_arrive(asked, seconds):
    assert time_to_answer(asked) == pytest.approx(seconds)
