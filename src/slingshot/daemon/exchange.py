"""One request, from its credential to its reply. Whichever thread has the reply first sends it."""

import contextlib
import math
import socket
import struct
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from slingshot.errors import AuthError, Code, ProtocolError
from slingshot.logs import Trouble
from slingshot.protocol import wire
from slingshot.protocol.auth import Authenticator
from slingshot.protocol.wire import Message
from slingshot.text import printable

# Short enough for srun to hear whose fault it is.
MUNGE_SECONDS = 2.5
_SEND_SECONDS = 5
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # tcpi_last_data_recv in Linux's tcp_info, in ms


class Deferred(NamedTuple):
    """An answer that has to wait for somebody else."""

    ready: Future[Any]
    seconds_left: Callable[[], float]  # asked again whenever they are up
    reply: Callable[[], Message]  # called once, when it is ready or too late


# Takes the sender's uid, the request, and the seconds since that arrived. It must not wait.
Handler = Callable[[int, Message, float], Message | Deferred]


def refusal(status: str, code: str, reason: str) -> Message:
    shown = printable(reason, wire.MAX_REASON_BYTES).encode()[: wire.MAX_REASON_BYTES]
    return {"status": status, "code": code, "reason": shown.decode(errors="ignore")}


def turn_away(connection: socket.socket, reason: str) -> None:
    """Refuses in plain text, for when no credential can be made. Never waits."""
    with connection, contextlib.suppress(OSError):
        connection.send(wire.frame(wire.PLAIN_REFUSAL + printable(reason).encode()))
        # Closing with unread data would reset the connection, and lose the reason.
        connection.recv(wire.MAX_REPLY_BYTES)


class Exchange:
    def __init__(
        self,
        connection: socket.socket,
        auth: Authenticator,
        trouble: Trouble,
        unfinished: dict["Exchange", None],
    ) -> None:
        """It is in `unfinished` until it has been served and its connection is closed."""
        self._connection = connection
        self._auth = auth
        self._trouble = trouble
        self._unfinished = unfinished
        # The client's clock ran while its request lay in the listener's backlog.
        self._arrived = time.monotonic() - _age(connection)
        self._right_to_reply = threading.Lock()
        self._deferred: Deferred | None = None
        self._unsent = b""
        self._check_at = time.monotonic() + MUNGE_SECONDS
        unfinished[self] = None

    def is_due(self, now: float) -> bool:
        """Whether to call `overdue`."""
        # Two threads set the time, so the rest of a reply must not depend on which was last.
        return bool(self._unsent) or self._check_at <= now

    def decode(self, credential: bytes) -> Message | None:
        """Waits for the signer. Call `serve` next, unless this returns None."""
        try:
            self._uid, payload, self._sign_reply = self._auth.accept(credential)
            self._request = wire.decode(payload)
        except (AuthError, ProtocolError) as error:
            self._trouble.report(error)
            if self._right_to_reply.acquire(blocking=False):
                turn_away(self._connection, f"the daemon cannot accept the request: {error}")
            del self._unfinished[self]
            return None
        self._check_at = math.inf
        return self._request

    def serve(self, handler: Handler) -> None:
        """May wait for the signer. A request is served even if its sender has been turned away."""
        try:
            answer = handler(self._uid, self._request, time.monotonic() - self._arrived)
        except Exception as error:
            answer = self._bug(error)
        if not self._right_to_reply.acquire(blocking=False):
            del self._unfinished[self]
        elif isinstance(answer, Deferred):
            self._right_to_reply.release()
            self._deferred, self._check_at = answer, 0
            answer.ready.add_done_callback(lambda _: self._send_deferred())
        else:
            self._send(answer)

    def overdue(self, now: float, stuck: bool) -> Callable[[], None] | None:
        """Never waits. Returns work that needs the signer. `stuck` says that it is not moving."""
        if self._unsent:
            self._flush()
        elif deferred := self._deferred:
            left = deferred.seconds_left()
            self._check_at = now + left if left else math.inf
            return None if left else self._send_deferred
        elif stuck and self._check_at <= now and self._right_to_reply.acquire(blocking=False):
            self._check_at = math.inf
            self._trouble.report(AuthError(f"{self._auth.signer} does not answer"))
            reason = f"{self._auth.signer} on the daemon's host does not answer"
            turn_away(self._connection, reason)
        return None

    def _send_deferred(self) -> None:
        if (deferred := self._deferred) and self._right_to_reply.acquire(blocking=False):
            self._deferred, self._check_at = None, math.inf
            try:
                reply = deferred.reply()
            except Exception as error:
                reply = self._bug(error)
            self._send(reply)

    def _bug(self, error: Exception) -> Message:
        self._trouble.report(error)
        return refusal("unavailable", Code.INTERNAL, "the daemon met an error; see its log")

    def _send(self, reply: Message) -> None:
        frame = b""
        try:
            if self._request.get("ack") != "0":
                message = {"v": wire.VERSION, "nonce": self._request.get("nonce", ""), **reply}
                frame = wire.frame(self._sign_reply(wire.encode(message)))
        except (AuthError, ProtocolError) as error:
            self._trouble.report(error)
            turn_away(self._connection, f"the daemon cannot make its reply: {error}")
        self._send_by = time.monotonic() + _SEND_SECONDS
        self._flush(frame)

    def _flush(self, frame: bytes = b"") -> None:
        """Sends what the socket takes. The rest of a long reply goes at the server's ticks."""
        rest = frame or self._unsent
        try:
            rest = rest[self._connection.send(rest) :] if rest else rest
        except BlockingIOError:
            pass
        except OSError:
            rest = b""  # the client gave up, or another daemon answered first
        if rest and time.monotonic() < self._send_by:
            self._unsent = rest
        else:
            self._connection.close()
            del self._unfinished[self]


def _age(connection: socket.socket) -> float:
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
    return float(_LAST_DATA_RECEIVED.unpack(info)[0]) / 1000
