"""The simulator's port, shut at each turn of its event loop."""

import asyncio
import socket
import ssl

import pytest

from slingshot.sim.listener import Listener, tls_context
from slingshot.sim.traffic import Traffic


@pytest.mark.parametrize("turns", range(10))
def test_it_can_be_shut_while_a_connection_is_being_dropped(pki, turns):
    traffic = Traffic(log_size=1)
    listener = Listener("127.0.0.1", 0, traffic)

    async def drop(request):
        request.transport.abort()
        raise asyncio.CancelledError

    def connect():
        context = ssl.create_default_context(cafile=pki.ca)
        plain = socket.create_connection((listener.host, listener.port))
        return context.wrap_socket(plain, server_hostname=listener.host)

    async def ask_and_shut():
        await listener.open(drop, tls_context(pki.server, None))
        with await asyncio.to_thread(connect) as client:
            while not listener.transports():
                await asyncio.sleep(0)
            client.sendall(b"GET / HTTP/1.1\r\nHost: fm\r\n\r\n")
            for _ in range(turns):
                await asyncio.sleep(0)
            await listener.shut()

    asyncio.run(asyncio.wait_for(ask_and_shut(), 30))
    assert (traffic.open_connections.peak, traffic.open_connections.now) == (1, 0)
