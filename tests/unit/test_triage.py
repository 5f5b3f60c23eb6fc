"""Quick requests overtake those that set much work going, but cannot starve them."""

import asyncio
import socket
import threading
from functools import partial
from types import SimpleNamespace

import pytest

from slingshot.concurrency.runtime import SYSTEM
from slingshot.concurrency.workers import Workers
from slingshot.daemon.server import Server
from slingshot.daemon.triage import MAX_HOLD_SECONDS, Triage
from slingshot.protocol import wire
from tests.support.core import SECONDS, Clock
from tests.support.waiting import wait_for


def order_of(requests, seconds_each=0):
    """Each is a name and a host. A digit is costly, and a letter is quick."""
    clock, done, queued = Clock(), [], threading.Event()
    it = Triage(Workers("test", 1, SYSTEM), clock)

    def work(name):
        queued.wait()
        if name.isdigit():
            return partial(done.append, name)
        clock.sleep(seconds_each)
        done.append(name)
        return None

    for name, host in requests:
        it.submit(partial(work, name), host)
    queued.set()
    wait_for(lambda: len(done) == len(requests), "all the work")
    return "".join(done)


@pytest.mark.parametrize(
    ("seconds_each", "order"), [(0, "abcde12"), (0.6 * MAX_HOLD_SECONDS, "abc1d2e")]
)
def test_rests_wait_for_other_work_and_later_take_turns_with_it(seconds_each, order):
    assert order_of([(name, "host") for name in "12abcde"], seconds_each) == order


def test_hosts_take_turns_with_their_rests_too():
    flood = [(name, "flooder") for name in "123456"]
    other = [(name, "other") for name in "abcdef9"]
    assert order_of(flood + other).index("9") <= len("abcdef12")


def test_a_server_answers_a_held_request_although_another_hosts_are_stuck(monkeypatch):
    monkeypatch.setattr("slingshot.daemon.exchange.MUNGE_SECONDS", 600)
    unstuck = threading.Event()

    def accept(credential):
        if credential == b"stuck":
            unstuck.wait()
        return 0, wire.encode({"op": "grant"}), lambda reply: reply

    async def ask(listener, credential, source):
        address = listener.getsockname()
        reader, writer = await asyncio.open_connection(*address, local_addr=(source, 0))
        writer.write(wire.frame(credential))
        return reader, writer

    async def serve(listener):
        auth = SimpleNamespace(accept=accept, max_request_bytes=100, signer="the signer")
        server = Server(listener, auth, lambda *_: {"status": "ok"}, lambda _: True)
        # One host may have two of the three threads, so its third request never starts.
        clients = [await ask(listener, b"stuck", "127.0.0.2") for _ in range(3)]
        clients.append(await ask(listener, b"first grant", "127.0.0.1"))
        try:
            return await asyncio.wait_for(clients[-1][0].read(), SECONDS)
        finally:
            unstuck.set()
            await server.close(SECONDS)
            for _, writer in clients:
                writer.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert b"status=ok" in asyncio.run(serve(listener))
