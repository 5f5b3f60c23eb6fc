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
_TRUST_IT = "name the daemon's user in daemon_user= in plugstack.conf"


class NoAnswer(TryAgain):
    """Its remedy is for the administrator, and so is left out of the text that users see."""

    def __init__(self, server: Address, cause: object, remedy: str | None = None) -> None:
        super().__init__(f"no answer from the daemon at {server}: {cause}")
        self.remedy = remedy


class _Away(NoAnswer):
    """The daemon was unreachable, or turned the connection away, as it does while it restarts."""


class Client:
    def __init__(self, settings: PluginSettings, cluster: str = "") -> None:
        self.servers = list(settings.server)
        self._auth = auth.method(settings.auth, settings.munge_socket, cluster)
        self._timeout = settings.timeout_ms / 1000
        self._cluster = cluster
        self._trusted, user = {0}, settings.daemon_user
        with suppress(KeyError):
            self._trusted.add(int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid)

    def ask(self, op: str, *, persist: bool = False, **fields: object) -> Message:
        """The first reply that is not `unavailable`. Raises TryAgain if there is none.

        With `persist`, each daemon that is away or busy is asked again until the time is spent.
        """
        deadline, rounds = time.monotonic() + self._timeout, 0
        pending, problems = list(self.servers), []
        while True:
            again: list[Address] = []
            for index, server in enumerate(pending):
                # Each gets a share of the time, so that a frozen one cannot use it all.
                shares = len(pending) - index + len(again)
                try:
                    share = (deadline - time.monotonic()) / shares
                    reply = self.ask_server(server, op, timeout=share, **fields)
                except TryAgain as error:
                    problems.append(str(error))
                    transient = isinstance(error, _Away)
                else:
                    if reply["status"] != ReplyStatus.UNAVAILABLE:
                        self.servers.insert(0, self.servers.pop(self.servers.index(server)))
                        return reply
                    problems.append(reply.get("reason", f"the daemon at {server} is unavailable"))
                    code = reply.get("code")
                    transient = code == Code.BUSY or (code == Code.TOO_SLOW and shares > 1)
                if persist and transient:
                    again.append(server)
            pending, rounds = again, rounds + 1
            pause = delay_after(rounds, _MAX_PAUSE_SECONDS)
            if not pending or time.monotonic() + pause + _MIN_RETRY_SECONDS > deadline:
                raise TryAgain("; ".join(dict.fromkeys(problems)))
            time.sleep(pause)

    def document(self, server: Address, op: str, **fields: Any) -> dict[str, Any]:
        """One daemon's answer to `status` or `explain`. Raises TryAgain if it gave none."""
        reply = self.ask_server(server, op, **fields)
        if "json" not in reply:
            raise TryAgain(f"the daemon at {server} refused: {reply.get('reason')}")
        document: dict[str, Any] = json.loads(reply["json"])
        return document

    def ask_server(
        self, server: Address, op: str, *, timeout: float | None = None, **fields: object
    ) -> Message:
        """One daemon's reply, whatever its status. Raises TryAgain if it gave none."""
        timeout = max(self._timeout if timeout is None else timeout, 0.001)
        deadline = time.monotonic() + timeout
        nonce = os.urandom(16).hex()
        request = {"v": wire.VERSION, "op": op, "nonce": nonce, "cluster": self._cluster}
        request["wait_ms"] = str(int(timeout * 1000))
        request |= {key: str(value) for key, value in fields.items()}
        credential, open_reply = self._auth.sign(wire.encode(request), deadline)
        try:
            content = _exchange(server, wire.frame(credential), deadline)
            if content.startswith(wire.PLAIN_REFUSAL):
                reason = printable(content[1:].decode(errors="replace"))
                raise _Away(server, reason, self._auth.advice)
            sender, payload = open_reply(content)
            if sender not in self._trusted:
                cause = f"it runs as uid {sender}, which is not root or daemon_user"
                raise NoAnswer(server, cause, _TRUST_IT)
            reply = wire.decode(payload)
        except AuthError as error:
            raise NoAnswer(server, error, self._auth.advice) from None
        except ProtocolError as error:
            raise NoAnswer(server, error) from None
        except OSError as error:
            raise _Away(server, error.strerror or error) from None
        if reply.get("v") != wire.VERSION or reply.get("nonce") != nonce or "status" not in reply:
            raise NoAnswer(server, "its reply is not to our request")
        return reply


def _exchange(server: Address, frame: bytes, deadline: float) -> bytes:
    timeout = max(deadline - time.monotonic(), 0.001)
    with socket.create_connection(server, timeout) as connection:
        connection.sendall(frame)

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
