"""Asks a daemon, as the user commands and the checks do. srun uses the C client. Internal."""

import json
import os
import pwd
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from slingshot import wire
from slingshot.config import Address
from slingshot.errors import MungeError, ProtocolError, TryAgain
from slingshot.logs import printable
from slingshot.native.munge import Munge
from slingshot.wire import Message


class Client:
    def __init__(
        self,
        servers: Sequence[Address],
        *,
        munge_socket: Path | None = None,
        timeout: float = 3,
        daemon_user: str = "slurm",
        cluster: str = "",
    ) -> None:
        self.servers = list(servers)
        self._munge = Munge(munge_socket)
        self._timeout = timeout
        self._cluster = cluster
        self._trusted = {0}
        with suppress(KeyError):
            self._trusted.add(
                int(daemon_user) if daemon_user.isdecimal() else pwd.getpwnam(daemon_user).pw_uid
            )

    def ask(self, op: str, **fields: object) -> Message:
        """The first reply that is not `unavailable`. Raises TryAgain if there is none."""
        deadline = time.monotonic() + self._timeout
        problems = []
        for index, server in enumerate(self.servers):
            # Each gets a share of the time, so that a frozen one cannot use it all.
            share = (deadline - time.monotonic()) / (len(self.servers) - index)
            try:
                reply = self.ask_server(server, op, timeout=share, **fields)
            except TryAgain as error:
                problems.append(str(error))
                continue
            if reply["status"] != "unavailable":
                self.servers.insert(0, self.servers.pop(index))
                return reply
            problems.append(reply.get("reason", f"the daemon at {server} is unavailable"))
        raise TryAgain("; ".join(dict.fromkeys(problems)))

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
        nonce = os.urandom(16).hex()
        request = {"v": wire.VERSION, "op": op, "nonce": nonce, "cluster": self._cluster}
        request["wait_ms"] = str(int(timeout * 1000))
        request |= {key: str(value) for key, value in fields.items()}
        credential = self._munge.encode(wire.encode(request))
        try:
            content = _exchange(server, wire.frame(credential), timeout)
            if content.startswith(wire.PLAIN_REFUSAL):
                raise ProtocolError(printable(content[1:].decode(errors="replace")))
            sender, payload = self._munge.decode(content)
            if sender not in self._trusted:
                raise ProtocolError(f"it runs as uid {sender}, which is not root or daemon_user")
            reply = wire.decode(payload)
            if (reply.get("v"), reply.get("nonce")) != (
                wire.VERSION,
                nonce,
            ) or "status" not in reply:
                raise ProtocolError("its reply is not to our request")
        except (OSError, MungeError, ProtocolError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TryAgain(f"no answer from the daemon at {server}: {cause}") from None
        return reply


def _exchange(server: Address, frame: bytes, timeout: float) -> bytes:
    deadline = time.monotonic() + timeout
    with socket.create_connection(server, timeout) as connection:
        connection.sendall(frame)

        def receive(count: int) -> bytes:
            data = b""
            while len(data) < count:
                connection.settimeout(max(deadline - time.monotonic(), 1e-6))
                if not (more := connection.recv(count - len(data))):
                    raise ProtocolError("it closed the connection")
                data += more
            return data

        length = wire.frame_length(receive(wire.HEADER_BYTES))
        if length > wire.MAX_REPLY_BYTES:
            raise ProtocolError("its reply is too long; is that the daemon's port?")
        return receive(length)
