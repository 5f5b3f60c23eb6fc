"""Asks a daemon, as the user commands and the checks do. srun uses the C client. Internal."""

import json
import os
import pwd
import socket
import time
from contextlib import suppress
from typing import Any

from slingshot.concurrency.backoff import delay_after
from slingshot.config import Address
from slingshot.errors import AuthError, Code, ProtocolError, TryAgain
from slingshot.protocol import auth, wire
from slingshot.protocol.wire import Message, ReplyStatus
from slingshot.slurm.plugstack import PluginSettings
from slingshot.text import printable

# As in the C client.
_MAX_PAUSE_SECONDS, _MIN_RETRY_SECONDS = 0.2, 0.02
# A daemon that has used all our time answers with up to 0.1 s to spare.
_SPARE_SECONDS = 0.15
_TRUST_IT = "name the daemon's user in daemon_user= in plugstack.conf"


class NoAnswer(TryAgain):
    """Its remedy is for the administrator, and so is left out of the text that users see."""

    def __init__(self, server: Address, cause: object, remedy: str | None = None) -> None:
        super().__init__(f"no answer from the daemon at {server}: {cause}")
        self.remedy = remedy


class _Away(NoAnswer):
    """The daemon was unreachable, or turned the connection away, as it does while it restarts."""


class _Unreadable(NoAnswer):
    """The reply could not be opened, perhaps only because munged is restarting."""


class Unserved(TryAgain):
    """`refusals` has the last of each daemon that gave one. `away` says that one may come back."""

    def __init__(self, problem: str, refusals: dict[Address, Message], away: bool = False) -> None:
        super().__init__(problem)
        self.refusals, self.away = refusals, away


class Client:
    def __init__(self, settings: PluginSettings, cluster: str = "") -> None:
        self.servers = list(settings.server)
        self._auth = auth.method(settings.auth, settings.munge_socket, cluster)
        self._timeout = settings.timeout_ms / 1000
        self._cluster = cluster
        self.trusted, user = {0}, settings.daemon_user
        with suppress(KeyError):
            self.trusted.add(int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid)

    def ask(self, op: str, *, persist: bool = False, **fields: object) -> Message:
        """The first reply that is not `unavailable`. Raises Unserved if there is none.

        With `persist`, each daemon that is away or busy is asked again until the time is spent.
        """
        deadline, rounds = time.monotonic() + self._timeout, 0
        pending, problems, away = list(self.servers), [], False
        refusals: dict[Address, Message] = {}
        while True:
            again: list[Address] = []
            for index, server in enumerate(pending):
                left = deadline - time.monotonic()
                # Each may be silent for only a share, so that a frozen one cannot use it all.
                share = left / (len(pending) - index + len(again))
                try:
                    reply = self._exchange(server, op, fields, left, share)
                except NoAnswer as error:
                    problems.append(str(error))
                    away |= isinstance(error, _Away | _Unreadable)
                    transient, too_little = isinstance(error, _Away), 0.0
                else:
                    if reply["status"] != ReplyStatus.UNAVAILABLE:
                        self.servers.insert(0, self.servers.pop(self.servers.index(server)))
                        return reply
                    problems.append(reply.get("reason", f"the daemon at {server} is unavailable"))
                    refusals[server], transient = reply, reply.get("code") == Code.BUSY
                    too_little = min(_SPARE_SECONDS, self._timeout / 4)
                if time.monotonic() + too_little >= deadline:
                    again = []  # the next could only begin the same work, and run out of time
                    break
                if persist and transient:
                    again.append(server)
            pending, rounds = again, rounds + 1
            pause = delay_after(rounds, _MAX_PAUSE_SECONDS)
            if not pending or time.monotonic() + pause + _MIN_RETRY_SECONDS > deadline:
                raise Unserved("; ".join(dict.fromkeys(problems)), refusals, away)
            time.sleep(pause)

    def document(self, server: Address, op: str, **fields: Any) -> dict[str, Any]:
        """One daemon's answer to `status` or `explain`. Raises TryAgain if it gave none."""
        document: dict[str, Any] = json.loads(self.demand(server, op, **fields)["json"])
        return document

    def demand(self, server: Address, op: str, **fields: Any) -> Message:
        """One daemon's reply. Raises TryAgain unless it is `ok`."""
        reply = self.ask_server(server, op, **fields)
        if reply["status"] != ReplyStatus.OK:
            raise TryAgain(f"the daemon at {server} refused: {reply.get('reason')}")
        return reply

    def ask_server(
        self, server: Address, op: str, *, timeout: float | None = None, **fields: object
    ) -> Message:
        """One daemon's reply, whatever its status. Raises TryAgain if it gave none."""
        timeout = self._timeout if timeout is None else timeout
        return self._exchange(server, op, fields, timeout, timeout)

    def _exchange(
        self, server: Address, op: str, fields: dict[str, Any], timeout: float, silence: float
    ) -> Message:
        """The daemon gets only `silence` seconds of the time, unless it says that it is working."""
        timeout, silence = max(timeout, 0.001), max(silence, 0.001)
        began, nonce = time.monotonic(), os.urandom(16).hex()
        deadline = first_word_by = began + timeout + int(fields.get("hold_ms", 0)) / 1000
        request = {"v": wire.VERSION, "op": op, "nonce": nonce, "cluster": self._cluster}
        request["wait_ms"] = str(int(timeout * 1000))
        if silence < timeout:
            request["progress"], first_word_by = "1", began + silence
        request |= {key: str(value) for key, value in fields.items()}
        credential, open_reply = self._auth.sign(wire.encode(request), deadline)

        def read(content: bytes) -> Message:
            if content.startswith(wire.PLAIN_REFUSAL):
                reason = printable(content[1:].decode(errors="replace"))
                raise _Away(server, reason, self._auth.advice)
            sender, payload = open_reply(content)
            if sender not in self.trusted:
                cause = f"it runs as uid {sender}, which is not root or daemon_user"
                raise NoAnswer(server, cause, _TRUST_IT)
            reply = wire.decode(payload)
            is_ours = reply.get("v") == wire.VERSION and reply.get("nonce") == nonce
            if not is_ours or "status" not in reply:
                raise ProtocolError("its reply is not to our request")
            return reply

        try:
            seconds = max(first_word_by - time.monotonic(), 0.001)
            with socket.create_connection(server, seconds) as connection:
                connection.sendall(wire.frame(credential))
                reply = read(_receive_frame(connection, first_word_by))
                if reply["status"] == ReplyStatus.WORKING:
                    reply = read(_receive_frame(connection, deadline))
                return reply
        except AuthError as error:
            raise _Unreadable(server, error, self._auth.advice) from None
        except ProtocolError as error:
            raise NoAnswer(server, error) from None
        except OSError as error:
            raise _Away(server, error.strerror or error) from None


def _receive_frame(connection: socket.socket, deadline: float) -> bytes:
    def receive(count: int) -> bytes:
        data = b""
        while len(data) < count:
            connection.settimeout(max(deadline - time.monotonic(), 1e-6))
            if not (more := connection.recv(count - len(data))):
                raise ConnectionError("it closed the connection")
            data += more
        return data

    length = wire.frame_length(receive(wire.HEADER_BYTES))
    if length > wire.MAX_REPLY_BYTES:
        raise ProtocolError("its reply is too long; is that the daemon's port?")
    return receive(length)
