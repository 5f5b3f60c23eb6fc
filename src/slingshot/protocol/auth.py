"""Proves who sent a message, and keeps a reply from all but the caller. Internal.

MUNGE does all of that itself. Slurm's tokens are only signed, so under auth=slurm a request
carries a fresh public key, the reply is sealed for that key, and the daemon refuses replays.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slingshot.errors import AuthError
from slingshot.model import Auth
from slingshot.native import sealed
from slingshot.native.munge import Munge
from slingshot.protocol import wire
from slingshot.protocol.replays import Replays
from slingshot.slurm.sack import MAX_TOKEN_BYTES, Sack

# These start each payload, so that no token can pass for another kind, or for one of Slurm's.
REQUEST_LABEL, REPLY_LABEL = b"slingshot-request\n", b"slingshot-reply\n"
# The server has told the client long before. This only frees the daemon's thread.
_SACK_SECONDS = 10
_JWT_START, _MUNGE_START = b"eyJ", b"MUNGE:"


class Request(NamedTuple):
    """A client's side of one exchange."""

    credential: bytes
    open_reply: Callable[[bytes], tuple[int, bytes]]  # gives the sender's uid and the message


class Caller(NamedTuple):
    """The daemon's side of one exchange."""

    uid: int
    message: bytes
    sign_reply: Callable[[bytes], bytes]


class MungeAuth:
    signer = "munged"
    advice = "give both hosts the same MUNGE key and time, and check munged on both"
    max_request_bytes = wire.MAX_REQUEST_BYTES

    def __init__(self, socket: Path | None) -> None:
        self._munge = Munge(socket)

    def sign(self, message: bytes, deadline: float) -> Request:
        """libmunge takes no deadline, but has time limits of its own."""
        return Request(self._munge.encode(message), self._munge.decode)

    def accept(self, credential: bytes) -> Caller:
        uid, message = self._munge.decode(credential)
        return Caller(uid, message, partial(self._munge.encode, reader=uid))


class SlurmAuth:
    signer = "Slurm's sack socket"
    advice = "give both hosts the same slurm.key and time, and the daemon auth=slurm"
    # With use_client_ids, a token lists all the user's groups.
    max_request_bytes = MAX_TOKEN_BYTES

    def __init__(self, cluster: str = "") -> None:
        self._sack = Sack(cluster)
        self._replays = Replays()

    def sign(self, message: bytes, deadline: float) -> Request:
        keys = sealed.KeyPair()

        def open_reply(token: bytes) -> tuple[int, bytes]:
            uid, _, payload = self._sack.verify(token, deadline)
            return uid, keys.open(_after(REPLY_LABEL, payload))

        token = self._sack.create(REQUEST_LABEL + keys.public + message, deadline)
        return Request(token, open_reply)

    def accept(self, credential: bytes) -> Caller:
        claims = self._sack.verify(credential, time.monotonic() + _SACK_SECONDS)
        body = _after(REQUEST_LABEL, claims.payload)
        self._replays.admit(claims)
        key, message = body[: sealed.KEY_BYTES], body[sealed.KEY_BYTES :]
        return Caller(claims.uid, message, partial(self._sign_reply, claims.uid, key))

    def _sign_reply(self, uid: int, key: bytes, message: bytes) -> bytes:
        payload = REPLY_LABEL + sealed.seal(message, key)
        return self._sack.create(payload, time.monotonic() + _SACK_SECONDS, reader=uid)


def _after(label: bytes, payload: bytes) -> bytes:
    if not payload.startswith(label):
        raise AuthError(f"the token is not a {label.decode().strip()}")
    return payload[len(label) :]


def method(auth: Auth, munge_socket: Path | None, cluster: str = "") -> MungeAuth | SlurmAuth:
    return SlurmAuth(cluster) if auth is Auth.SLURM else MungeAuth(munge_socket)


def try_out(auth: Auth, munge_socket: Path | None, seconds: float = 3) -> None:
    """Plays both sides of an exchange on this host. Raises AuthError if that does not work."""
    ours = method(auth, munge_socket)
    request = ours.sign(b"request", time.monotonic() + seconds)
    request.open_reply(ours.accept(request.credential).sign_reply(b"reply"))


class Authenticator:
    """The daemon's side, for each method that its `auth` names. Any thread may use it."""

    def __init__(self, accepted: Sequence[Auth], munge_socket: Path | None) -> None:
        """Raises AuthError if auth=slurm lacks its library."""
        if Auth.SLURM in accepted:
            sealed.load()
        self._methods = {auth: method(auth, munge_socket) for auth in accepted}
        self._first = accepted[0]
        self.rejected = 0  # credentials so far
        self.signer = " or ".join(each.signer for each in self._methods.values())
        self.max_request_bytes = max(each.max_request_bytes for each in self._methods.values())

    def accept(self, credential: bytes) -> Caller:
        """Waits for munged or the sack socket. Raises AuthError."""
        if credential.startswith(_MUNGE_START):
            auth = Auth.MUNGE
        else:
            auth = Auth.SLURM if credential.startswith(_JWT_START) else self._first
        try:
            if auth not in self._methods:
                raise AuthError(
                    f"it uses auth={auth}, and the daemon auth={self._first}",
                    remedy="make plugstack.conf, the epilog and slingshot.conf agree",
                )
            return self._methods[auth].accept(credential)
        except AuthError:
            self.rejected += 1
            raise
