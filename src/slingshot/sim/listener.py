"""A TLS port that can be shut and opened again, and the event loop behind it."""

import asyncio
import select
import selectors
import socket
import ssl
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from slingshot.sim.options import SimulatorError
from slingshot.sim.traffic import Traffic

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_FD_SETSIZE = 1024


class _ExactSelector(selectors.EpollSelector):
    """epoll rounds a timeout up to a millisecond, a fifth of a 5 ms delay. select does not."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout and timeout < 1 and self.fileno() < _FD_SETSIZE:
            select.select([self.fileno()], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def new_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(_ExactSelector())


class _AlertingTls(ssl.SSLObject):
    """asyncio closes a failed handshake without sending the alert that tells the client why.

    asyncio does flush its output when TLS wants more input. So the first failure is reported as
    SSLWantReadError, which sends the alert, and the real error is raised on the next call.
    """

    _failure: ssl.SSLError | None = None

    def do_handshake(self) -> None:
        if self._failure:
            raise self._failure
        try:
            super().do_handshake()
        except ssl.SSLWantReadError:
            raise
        except ssl.SSLError as failure:
            if failure.reason == "HTTP_REQUEST":  # no alert is sent, so no next call would come
                raise
            self._failure = failure
            raise ssl.SSLWantReadError from None


def tls_context(identity: Sequence[str], client_ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sslobject_class = _AlertingTls
    try:
        context.load_cert_chain(*identity)
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        files = ", ".join(str(path) for path in (*identity, client_ca) if path)
        raise SimulatorError(
            f"cannot serve TLS with {files}: {error}; remove damaged files to get new ones"
        ) from None
    return context


class _HttpServer(web.Server):
    def __init__(self, handler: Handler, traffic: Traffic) -> None:
        super().__init__(handler, handler_cancellation=True, access_log=None)
        self._traffic = traffic
        self.transports: dict[object, asyncio.Transport] = {}
        self._shut = False

    def accept(self) -> asyncio.Protocol:
        self._traffic.connections += 1
        return self()

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.transports[handler] = transport
        self._traffic.open_connections.rise()
        if self._shut:  # its handshake was under way at the time
            transport.abort()

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        if self.transports.pop(handler, None):
            self._traffic.open_connections.fall()

    async def drop_all(self) -> None:
        self._shut = True
        for transport in list(self.transports.values()):
            # asyncio's TLS transport raises this if it was closed twice, and so is going anyway.
            with suppress(AttributeError):
                transport.abort()
        while self.transports:
            await asyncio.sleep(0)


class Listener:
    def __init__(self, host: str, port: int, traffic: Traffic) -> None:
        self._traffic = traffic
        self._serving: tuple[asyncio.Server, _HttpServer] | None = None
        # Bound but never listening. During a simulated outage it refuses connections, and keeps
        # the kernel from giving our port to another program.
        placeholder = _bind(host, port)
        self.release = weakref.finalize(self, placeholder.close)
        self.host = host
        self.port: int = placeholder.getsockname()[1]

    async def open(self, handler: Handler, context: ssl.SSLContext) -> None:
        if self._serving is None:
            http = _HttpServer(handler, self._traffic)
            server = await asyncio.get_running_loop().create_server(
                http.accept, sock=_bind(self.host, self.port), ssl=context, backlog=1024
            )
            self._serving = server, http

    @property
    def is_open(self) -> bool:
        return self._serving is not None

    def transports(self) -> set[asyncio.Transport]:
        return set(self._serving[1].transports.values()) if self._serving else set()

    async def shut(self) -> None:
        if self._serving is not None:
            (server, http), self._serving = self._serving, None
            server.close()
            await http.drop_all()


def _bind(host: str, port: int) -> socket.socket:
    bound = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise SimulatorError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another address or port"
        ) from None
    return bound
