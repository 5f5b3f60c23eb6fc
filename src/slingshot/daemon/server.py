"""The daemon's edge: accepts connections and reads whole frames, under a deadline and caps.

It runs on one event loop, which waits for nothing. MUNGE and the handler run on other threads.
"""

import asyncio
import errno
import socket
from collections.abc import Callable
from functools import partial

from slingshot.concurrency.runtime import SYSTEM
from slingshot.concurrency.workers import Work, Workers
from slingshot.config import Address
from slingshot.daemon import systemd
from slingshot.daemon.exchange import MUNGE_SECONDS, Exchange, Handler, turn_away
from slingshot.daemon.triage import Triage
from slingshot.errors import SlingshotError
from slingshot.logs import Trouble
from slingshot.protocol import wire
from slingshot.protocol.auth import Authenticator

MAX_CONNECTIONS = 8192
FRAME_SECONDS = 5
_ACCEPTS_PER_TURN = 64
# munged answers two at a time by default, and one host may have two of these.
_MUNGE_THREADS = 3
_TICK_SECONDS = 0.02


def listen(address: Address, *, from_systemd: bool = False) -> socket.socket:
    try:
        if passed := from_systemd and systemd.passed_listener(address):
            return passed
        if address.host:
            family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
            return socket.create_server(target, family=family, backlog=MAX_CONNECTIONS)
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(
            address, family=family, dualstack_ipv6=both, backlog=MAX_CONNECTIONS
        )
    except OSError as error:
        cause = (error.strerror or str(error)).split(" (while")[0]
        remedy = "is another daemon running?" if error.errno == errno.EADDRINUSE else "check listen"
        raise SlingshotError(f"cannot listen on {address}: {cause}", remedy=remedy) from None


class Server:
    def __init__(
        self,
        listener: socket.socket,
        auth: Authenticator,
        handler: Handler,
        is_costly: Callable[[wire.Message], bool],
        max_connections: int = MAX_CONNECTIONS,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._auth = auth
        self._handler, self._is_costly = handler, is_costly
        self._max_connections = max_connections
        self._workers = Workers("munge", _MUNGE_THREADS, SYSTEM)
        self._workers.start_all()
        self._triage = Triage(self._workers, SYSTEM)
        # Connections whose frame is not whole yet, oldest first.
        self._reading: dict[socket.socket, tuple[bytearray, asyncio.TimerHandle]] = {}
        self._exchanges: dict[Exchange, None] = {}  # oldest first; each removes itself
        self._ticking = False
        self._served_at = 0.0
        self._trouble = Trouble("a request")
        listener.setblocking(False)
        # Wake us only once there is data, which is nearly always the whole frame.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
        self._loop.add_reader(listener, self._accept)

    async def close(self, timeout: float) -> None:
        """Takes what has already arrived, which may be releases, and finishes its answers."""
        self._accept(self._max_connections)
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for connection in list(self._reading):
            self._turn_away(connection, "the daemon is stopping")
        deadline = self._loop.time() + timeout
        while self._exchanges and self._loop.time() < deadline:
            for exchange in list(self._exchanges):
                exchange.stop_holding()
            await asyncio.sleep(_TICK_SECONDS)

    def _accept(self, most: int = _ACCEPTS_PER_TURN) -> None:
        for _ in range(most):
            try:
                connection, peer = self._listener.accept()
            except BlockingIOError:
                return
            except OSError as error:
                self._trouble.report(error)
                if not self._make_room():
                    return
                continue
            connection.setblocking(False)
            full = len(self._reading) + len(self._exchanges) >= self._max_connections
            if full and not self._make_room():
                self._turn_away(connection, self._too_many)
            else:
                self._read(connection, peer[0], bytearray())

    @property
    def _too_many(self) -> str:
        return f"the daemon has reached its limit of {self._max_connections} connections"

    def _make_room(self) -> bool:
        """Real clients send their frame at once, so the slowest one is the one to go."""
        slowest = next(iter(self._reading), None)
        if slowest:
            self._turn_away(slowest, self._too_many)
        return slowest is not None

    def _read(self, connection: socket.socket, host: str, received: bytearray) -> None:
        try:
            data = connection.recv(wire.HEADER_BYTES + wire.MAX_REQUEST_BYTES)
            if not data:
                raise ConnectionResetError
            received += data
        except BlockingIOError:
            pass
        except OSError:
            self._stop_reading(connection)
            connection.close()
            return
        length = wire.frame_length(received) if len(received) >= wire.HEADER_BYTES else None
        if length is not None and length > (most := self._auth.max_request_bytes):
            self._turn_away(connection, f"a request may be {most} bytes at most")
        elif length is not None and len(received) >= wire.HEADER_BYTES + length:
            self._stop_reading(connection)
            self._serve(connection, host, bytes(received[wire.HEADER_BYTES :][:length]))
        elif connection not in self._reading:
            reason = f"a request must arrive within {FRAME_SECONDS} s"
            timer = self._loop.call_later(FRAME_SECONDS, self._turn_away, connection, reason)
            self._reading[connection] = received, timer
            self._loop.add_reader(connection, self._read, connection, host, received)

    def _stop_reading(self, connection: socket.socket) -> None:
        if reading := self._reading.pop(connection, None):
            reading[1].cancel()
            self._loop.remove_reader(connection)

    def _turn_away(self, connection: socket.socket, reason: str) -> None:
        self._stop_reading(connection)
        turn_away(connection, reason)

    def _serve(self, connection: socket.socket, host: str, credential: bytes) -> None:
        exchange = Exchange(connection, self._auth, self._trouble, self._exchanges)
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(_TICK_SECONDS, self._tick)
        # Only MUNGE can tell whose a request is, so until then it is hosts that take turns.
        self._triage.submit(lambda: self._work_on(exchange, credential), host)

    def _work_on(self, exchange: Exchange, credential: bytes) -> Work | None:
        request = exchange.decode(credential)
        self._served_at = self._loop.time()
        if request is None:
            return None
        if self._is_costly(request):
            exchange.acknowledge()
            return partial(exchange.serve, self._handler)
        exchange.serve(self._handler)
        return None

    def _tick(self) -> None:
        """Answers those whose time is up. One timer for all costs less than one for each."""
        now = self._loop.time()
        self._triage.let_go()
        stuck = now - self._served_at > MUNGE_SECONDS  # rather than merely busy
        for exchange in list(self._exchanges):
            if exchange.is_due(now) and (work := exchange.overdue(now, stuck)):
                self._workers.submit(work)
        self._ticking = bool(self._exchanges)
        if self._ticking:
            self._loop.call_later(_TICK_SECONDS, self._tick)
