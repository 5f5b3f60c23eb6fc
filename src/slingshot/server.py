"""The daemon's edge: reads whole frames under a deadline and caps, for a handler. Internal."""

import asyncio
import contextlib
import errno
import socket
import struct
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from slingshot import wire
from slingshot.config import Address
from slingshot.errors import MungeError, ProtocolError, SlingshotError
from slingshot.logs import Trouble, printable
from slingshot.native.munge import Munge
from slingshot.wire import Message

MAX_CONNECTIONS = 8192
MAX_REQUESTS = 4096
MAX_REQUESTS_PER_USER = 1024
FRAME_SECONDS = 5
# A burst is read to its end before work on it begins, so that a leased job behind it is answered.
_ACCEPTS_PER_TURN = 1024
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # tcpi_last_data_recv in Linux's tcp_info, in ms

T = TypeVar("T")


class Deferred(NamedTuple):
    """An answer that has to wait for somebody else, and so needs a worker thread."""

    work: Callable[[], Message]
    seconds: float
    too_late: Callable[[], Message]  # the answer if `work` takes longer; it then goes on alone
    answered: Callable[[Message], None]


Handler = Callable[[int, Message], Message | Deferred]


def refusal(status: str, code: str, reason: str) -> Message:
    shown = printable(reason, wire.MAX_REASON_BYTES).encode()[: wire.MAX_REASON_BYTES]
    return {"status": status, "code": code, "reason": shown.decode(errors="ignore")}


def listen(address: Address) -> socket.socket:
    try:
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
        raise SlingshotError(f"cannot listen on {address}: {cause}; {remedy}") from None


class Server:
    """Runs on one event loop. The handler is called there, so it must not wait."""

    def __init__(
        self,
        listener: socket.socket,
        munge: Munge,
        handler: Handler,
        max_connections: int = MAX_CONNECTIONS,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._munge = munge
        self._handler = handler
        self._max_connections = max_connections
        # Starting a thread waits for it to run, which in a burst would stall the loop.
        self._starter = ThreadPoolExecutor(1, "starter")
        # Connections whose frame is not whole yet, oldest first.
        self._reading: dict[socket.socket, tuple[bytearray, asyncio.TimerHandle]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_flight: Counter[int] = Counter()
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
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    def _accept(self, most: int = _ACCEPTS_PER_TURN) -> None:
        for _ in range(most):
            try:
                connection, _peer = self._listener.accept()
            except BlockingIOError:
                return
            except OSError as error:
                self._trouble.report(error)
                if not self._make_room():
                    return
                continue
            connection.setblocking(False)
            full = len(self._reading) + len(self._tasks) >= self._max_connections
            if full and not self._make_room():
                self._turn_away(connection, self._too_many)
            else:
                self._read(connection, bytearray())

    @property
    def _too_many(self) -> str:
        return f"the daemon has reached its limit of {self._max_connections} connections"

    def _make_room(self) -> bool:
        """Real clients send their frame at once, so the slowest one is the one to go."""
        slowest = next(iter(self._reading), None)
        if slowest:
            self._turn_away(slowest, self._too_many)
        return slowest is not None

    def _read(self, connection: socket.socket, received: bytearray) -> None:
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
        if length is not None and length > wire.MAX_REQUEST_BYTES:
            self._turn_away(connection, f"a request may be {wire.MAX_REQUEST_BYTES} bytes at most")
        elif length is not None and len(received) >= wire.HEADER_BYTES + length:
            self._stop_reading(connection)
            self._serve(connection, bytes(received[wire.HEADER_BYTES :][:length]))
        elif connection not in self._reading:
            reason = f"a request must arrive within {FRAME_SECONDS} s"
            timer = self._loop.call_later(FRAME_SECONDS, self._turn_away, connection, reason)
            self._reading[connection] = received, timer
            self._loop.add_reader(connection, self._read, connection, received)

    def _stop_reading(self, connection: socket.socket) -> None:
        if reading := self._reading.pop(connection, None):
            reading[1].cancel()
            self._loop.remove_reader(connection)

    def _turn_away(self, connection: socket.socket, reason: str) -> None:
        """Refuses in plain text, because there is no uid to make a credential for."""
        self._stop_reading(connection)
        with connection, contextlib.suppress(OSError):
            connection.send(wire.frame(wire.PLAIN_REFUSAL + printable(reason).encode()))
            # Closing with unread data would reset the connection, and lose the reason.
            connection.recv(wire.MAX_REPLY_BYTES)

    def _serve(self, connection: socket.socket, credential: bytes) -> None:
        try:
            uid, payload = self._munge.decode(credential)
            request = wire.decode(payload)
        except (MungeError, ProtocolError) as error:
            self._trouble.report(error)
            self._turn_away(connection, f"the daemon cannot accept the request: {error}")
            return
        answer = self._guarded(lambda: self._handler(uid, request))
        if isinstance(answer, Deferred):
            self._keep(self._loop.create_task(self._defer(connection, uid, request, answer)))
        else:
            self._reply(connection, uid, request, answer)

    def _guarded(self, work: Callable[[], T]) -> T | Message:
        try:
            return work()
        except Exception as error:
            self._trouble.report(error)
            return refusal("unavailable", "internal", "the daemon met an error; see its log")

    async def _defer(
        self, connection: socket.socket, uid: int, request: Message, deferred: Deferred
    ) -> None:
        outcome = self._start_work(uid, deferred.work)
        await asyncio.wait([outcome], timeout=max(deferred.seconds - _age(connection), 0))
        reply = outcome.result() if outcome.done() else deferred.too_late()
        self._reply(connection, uid, request, reply)
        deferred.answered(reply)

    def _start_work(self, uid: int, work: Callable[[], Message]) -> asyncio.Future[Message]:
        """A thread each: nobody queues behind a slow job, and a burst shares its Slurm queries."""
        outcome: asyncio.Future[Message] = self._loop.create_future()

        def finish(reply: Message) -> None:
            self._in_flight[uid] -= 1
            outcome.set_result(reply)

        def report(reply: Message) -> None:
            with contextlib.suppress(RuntimeError):  # the daemon has stopped meanwhile
                self._loop.call_soon_threadsafe(finish, reply)

        def start() -> None:
            try:
                threading.Thread(target=lambda: report(self._guarded(work)), daemon=True).start()
            except RuntimeError:
                report(_busy("the daemon cannot start another thread; raise its limit of tasks"))

        self._in_flight[uid] += 1
        if self._in_flight[uid] > MAX_REQUESTS_PER_USER:
            finish(_busy(f"uid {uid} already has {MAX_REQUESTS_PER_USER} requests in flight"))
        elif self._in_flight.total() > MAX_REQUESTS:
            finish(_busy(f"the daemon already has {MAX_REQUESTS} requests in flight"))
        else:
            self._starter.submit(start)
        return outcome

    def _reply(self, connection: socket.socket, uid: int, request: Message, reply: Message) -> None:
        unsent = b""
        try:
            if request.get("ack") != "0":
                message = {"v": wire.VERSION, "nonce": request.get("nonce", ""), **reply}
                frame = wire.frame(self._munge.encode(wire.encode(message), reader=uid))
                unsent = frame[connection.send(frame) :]
        except (MungeError, ProtocolError) as error:
            self._trouble.report(error)
            self._turn_away(connection, f"the daemon cannot make its reply: {error}")
        except OSError:
            pass  # the client gave up, or another daemon answered first
        if unsent:
            self._keep(self._loop.create_task(self._send_rest(connection, unsent)))
        else:
            connection.close()

    async def _send_rest(self, connection: socket.socket, unsent: bytes) -> None:
        with connection, contextlib.suppress(OSError):
            await asyncio.wait_for(self._loop.sock_sendall(connection, unsent), FRAME_SECONDS)

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _busy(reason: str) -> Message:
    return refusal("unavailable", "busy", reason)


def _age(connection: socket.socket) -> float:
    """Seconds since the request arrived. The client's clock ran while it lay in the backlog."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
    return float(_LAST_DATA_RECEIVED.unpack(info)[0]) / 1000
