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

from slingshot.errors import (
    ELSEWHERE,
    PASSING,
    AuthError,
    Code,
    ProtocolError,
    Refused,
    SlingshotError,
    code_of,
    is_passing,
)
from slingshot.logs import Trouble
from slingshot.protocol import wire
from slingshot.protocol.auth import Authenticator
from slingshot.protocol.wire import Message
from slingshot.text import printable

# Short enough for srun to hear whose fault it is.
MUNGE_SECONDS = 2.5
MAX_ANSWER_SECONDS = 600
_DEFAULT_WAIT_MS = 3000
# Our reason is more use to the user than the client's own time-out would be.
_REPLY_MARGIN_SECONDS = 0.1
_SEND_SECONDS = 5
_HANG_UP_SECONDS = 1  # between looks at a held connection
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # tcpi_last_data_recv in Linux's tcp_info, in ms


class Deferred(NamedTuple):
    """An answer that has to wait for somebody else."""

    ready: Future[Any]
    seconds_left: Callable[[], float]  # asked again whenever they are up
    reply: Callable[[], Message]  # called once, when it is ready or too late
    # If set, the answer may take minutes, and this is called in place of `reply` if the client
    # hangs up. It must not wait.
    on_hang_up: Callable[[], None] | None = None


# Takes the sender's uid, the request, and the seconds since that arrived. It must not wait.
# It and a deferred reply may raise Refused or ProtocolError, which the client is then told.
Handler = Callable[[int, Message, float], Message | Deferred]


def refusal(code: str, reason: str) -> Message:
    status = "unavailable" if code in ELSEWHERE else "refused"
    shown = printable(reason, wire.MAX_REASON_BYTES).encode()[: wire.MAX_REASON_BYTES]
    return {"status": status, "code": code, "reason": shown.decode(errors="ignore")}


def refusal_for(error: SlingshotError) -> Message:
    code = code_of(error)
    reply = refusal(code, str(error))
    return reply | {"final": "1"} if code in PASSING and not is_passing(error) else reply


def time_to_answer(request: Message) -> float:
    seconds = min(wire.number(request, "wait_ms", _DEFAULT_WAIT_MS) / 1000, MAX_ANSWER_SECONDS)
    return seconds - min(_REPLY_MARGIN_SECONDS, seconds / 5)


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
        self._check_at, self._wants_progress = math.inf, self._request.get("progress") == "1"
        return self._request

    def acknowledge(self) -> None:
        """Waits for the signer. Keeps a client that has another daemon from asking that too."""
        is_wanted, self._wants_progress = self._wants_progress, False
        if is_wanted and self._right_to_reply.acquire(blocking=False):
            with contextlib.suppress(AuthError, ProtocolError, OSError):  # the reply will say so
                self._connection.send(self._frame({"status": wire.ReplyStatus.WORKING}))
            self._right_to_reply.release()

    def stop_holding(self) -> None:
        """Never waits. Sends a client that would wait for long back to its other daemons."""
        deferred = self._deferred
        if deferred and deferred.on_hang_up and self._right_to_reply.acquire(blocking=False):
            self._deferred = None
            turn_away(self._connection, "the daemon is stopping")
            del self._unfinished[self]

    def serve(self, handler: Handler) -> None:
        """May wait for the signer. A request is served even if its sender has been turned away."""
        try:
            answer = handler(self._uid, self._request, time.monotonic() - self._arrived)
        except Exception as error:
            answer = self._refusal(error)
        if isinstance(answer, Deferred):
            self.acknowledge()
        if not self._right_to_reply.acquire(blocking=False):
            del self._unfinished[self]
            if isinstance(answer, Deferred) and answer.on_hang_up:
                answer.on_hang_up()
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
            if left and deferred.on_hang_up:
                left = min(left, _HANG_UP_SECONDS)
                if _has_hung_up(self._connection) and self._right_to_reply.acquire(blocking=False):
                    self._deferred = None
                    self._flush()
                    return deferred.on_hang_up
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
                reply = self._refusal(error)
            self._send(reply)

    def _refusal(self, error: Exception) -> Message:
        if isinstance(error, Refused):
            return refusal_for(error)
        if isinstance(error, ProtocolError):
            return refusal(Code.BAD_REQUEST, str(error))
        self._trouble.report(error)
        return refusal(Code.INTERNAL, "the daemon met an error; see its log")

    def _frame(self, reply: Message) -> bytes:
        message = {"v": wire.VERSION, "nonce": self._request.get("nonce", ""), **reply}
        return wire.frame(self._sign_reply(wire.encode(message)))

    def _send(self, reply: Message) -> None:
        frame = b""
        try:
            if self._request.get("ack") != "0":
                frame = self._frame(reply)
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


def _has_hung_up(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _age(connection: socket.socket) -> float:
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
    return float(_LAST_DATA_RECEIVED.unpack(info)[0]) / 1000
