"""The Unix socket on which sackd, slurmd and slurmctld sign and verify tokens for auth/slurm.

A token is a JSON web token: signed, but readable by all, and valid any number of times until it
expires. csrc/client/sack.c is the same client in C.
"""

import base64
import json
import os
import re
import socket
import struct
import time
from typing import NamedTuple

from slingshot.errors import AuthError
from slingshot.text import printable

ANY_UID = 0xFFFFFFFF
MAX_TOKEN_BYTES = 65536
_VERSION = 40 << 8  # of Slurm 23.11, whose format later releases have kept
_CREATE, _VERIFY = 64001, 64002
_USUAL_FOLDERS = "slurm", "slurmctld", "slurmdbd"  # in the order in which Slurm's commands try them
_TOKEN = re.compile(rb"[\w-]+\.([\w-]+)\.[\w-]+")


class Claims(NamedTuple):
    uid: int  # who had it signed
    expires: int  # the last second in which Slurm accepts it
    payload: bytes


class Sack:
    """Each call raises AuthError on failure, and returns by its `deadline` on time.monotonic()."""

    def __init__(self, cluster: str = "") -> None:
        self._named = os.environ.get("SLURM_SACK_SOCKET")
        own = [f"slurm-{cluster}"] if re.fullmatch(r"[\w.-]{1,80}", cluster, re.ASCII) else []
        usual = [f"/run/{folder}/sack.socket" for folder in (*own, *_USUAL_FOLDERS)]
        self._paths = [self._named] if self._named else usual

    def create(self, payload: bytes, deadline: float, reader: int = ANY_UID) -> bytes:
        """Only the uid `reader` can have the token verified."""
        # Slurm takes a token with no payload for any of its own requests, and 24.11's buffer is
        # too small for the base64 of a very short one. Our labels alone are this long.
        assert len(payload) >= 16
        reply = self._call(_CREATE, struct.pack("!II", reader, len(payload)) + payload, deadline)
        token = reply[4:].removesuffix(b"\0")
        if len(token) > MAX_TOKEN_BYTES:
            raise AuthError(f"Slurm's token is over {MAX_TOKEN_BYTES} bytes")
        if int.from_bytes(reply[:4]) != len(reply) - 4 or not _TOKEN.fullmatch(token):
            raise AuthError("Slurm's sack socket gave no token; see the log of its daemon")
        return token

    def verify(self, token: bytes, deadline: float) -> Claims:
        # Slurm would stop reading at a NUL, and so vouch for other bytes than we go on to read.
        if not (parts := _TOKEN.fullmatch(token)):
            raise AuthError("the credential is not one of Slurm's tokens")
        # From 25.11, Slurm rejects a token by closing the connection.
        request = struct.pack("!I", len(token) + 1) + token + b"\0"
        if self._call(_VERIFY, request, deadline) != bytes(4):
            raise AuthError(
                "Slurm rejects the token: it has expired, or is under another slurm.key or for "
                "another user"
            )
        return _read_claims(parts[1])

    def _call(self, kind: int, body: bytes, deadline: float) -> bytes:
        try:
            with self._connect(deadline) as connection:
                connection.settimeout(_left(deadline))
                connection.sendall(struct.pack("!HII", _VERSION, 8 + len(body), kind) + body)
                head = _receive(connection, 4, deadline)
                length = int.from_bytes(head) if kind == _CREATE else 0
                return head + _receive(connection, min(length, MAX_TOKEN_BYTES + 2), deadline)
        except (TimeoutError, BlockingIOError):
            raise AuthError("Slurm's sack socket does not answer") from None
        except OSError as error:
            raise AuthError(f"Slurm's sack socket failed: {error.strerror}") from None

    def _connect(self, deadline: float) -> socket.socket:
        cause = "No such file or directory"
        for path in self._paths:
            # Only a blocking connect waits for room in a Unix socket's backlog. This bounds it.
            limit = struct.pack("ll", *divmod(round(_left(deadline) * 1e6), 1_000_000))
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
                connection.connect(path)
                return connection
            except OSError as error:
                connection.close()
                if isinstance(error, BlockingIOError):
                    raise
                if not isinstance(error, FileNotFoundError):
                    cause = error.strerror or str(error)
        if self._named:
            raise AuthError(f"cannot reach SLURM_SACK_SOCKET={printable(self._named)}: {cause}")
        raise AuthError(
            f"cannot reach a sack.socket under /run: {cause}",
            remedy="auth=slurm needs sackd, slurmd or slurmctld on this host",
        )


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


def _receive(connection: socket.socket, count: int, deadline: float) -> bytes:
    """Returns less if the connection is closed first."""
    data = b""
    while len(data) < count:
        connection.settimeout(_left(deadline))
        try:
            more = connection.recv(count - len(data))
        except ConnectionResetError:
            break
        if not more:
            break
        data += more
    return data


def _read_claims(encoded: bytes) -> Claims:
    try:
        claims = json.loads(base64.urlsafe_b64decode(encoded + b"=="))
        uid, expires = claims["uid"], claims["exp"]
        # Slurm's daemons sign their own messages in other contexts.
        if claims["context"] == "sack" and type(uid) is type(expires) is int:
            return Claims(uid, expires, base64.b64decode(claims["payload"]))
    except (ValueError, KeyError, TypeError):
        pass
    raise AuthError("the token was not made for us on Slurm's sack socket")
