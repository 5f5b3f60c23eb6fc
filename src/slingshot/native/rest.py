"""HTTP requests through libcurl, over connections that are kept open."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from slingshot._native import ffi, lib
from slingshot.errors import DeadConnection, FabricError, FmFault
from slingshot.text import printable

MAX_REPLY_BYTES = 16 * 2**20
# A mistaken header must not switch collectives off for the day.
MAX_RETRY_AFTER = 300
# After this long, connections that a burst opened are closed again.
_IDLE_SECONDS = 60

_CHECK_CERT = "check fm_mtls_cert and fm_mtls_key"
_IF_ALWAYS = f"if it always does, it has rejected our client certificate: {_CHECK_CERT}"
# rest.h's failures by kind. A problem names the peer, and a remedy the place of its URL.
_FAILURES: dict[FmFault, dict[str, tuple[str, str | None]]] = {
    FmFault.NETWORK: {
        "name_not_found": ("cannot find {}: no such host name", "check {}, and DNS"),
        "refused": ("{} refused the connection", "check the port in {}, and that it is running"),
        "unreachable": ("cannot reach {}", "check {}, the route and firewalls"),
        "dropped": ("{} dropped the connection before its reply was complete", None),
    },
    FmFault.TLS: {
        "server_cert_untrusted": ("{} has an untrusted certificate", "set fm_mtls_ca to its CA"),
        "server_cert_expired": ("{} has an expired certificate", "renew it, or check this clock"),
        "server_cert_not_yet_valid": (
            "{} has a certificate that is not valid yet",
            "check the clocks",
        ),
        "server_cert_wrong_name": (
            "{} has a certificate for another host name",
            "put that name in {}",
        ),
        "client_cert_rejected": ("{} rejected our client certificate ({detail})", _CHECK_CERT),
        "client_cert_unusable": ("cannot use our client certificate ({detail})", _CHECK_CERT),
        "ca_unusable": ("cannot load the CA certificates ({detail})", "check fm_mtls_ca"),
        "handshake": (
            "the TLS handshake with {} failed ({detail})",
            "is that an https port? Check {}",
        ),
        "closed_after_handshake": ("{} closed the connection without a reply", _IF_ALWAYS),
    },
    FmFault.TIMEOUT: {"timed_out": ("{} timed out after {timeout:g} s", None)},
    FmFault.BAD_REPLY: {"too_large": ("{} sent a reply of more than {mib} MiB", None)},
    FmFault.OTHER: {"other": ("the request to {} failed: {detail}", None)},
}
# Only the handshake itself can fail by chance, as when the server restarts.
_LASTING = {"too_large", *_FAILURES[FmFault.TLS]} - {"handshake", "closed_after_handshake"}
_WHILE_CONNECTING = {*_FAILURES[FmFault.NETWORK], *_FAILURES[FmFault.TLS]} - {
    "dropped",
    "closed_after_handshake",
}


class Peer(NamedTuple):
    role: str
    setting: str  # where its URL is written


FM_URL = "fm_url (or fm_mtls_url, if set)"
FABRIC_MANAGER = Peer("the fabric manager", FM_URL)


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes = field(repr=False)
    retry_after: int = 0


def host_of(url: str) -> str:
    return re.sub(r"^\w+://(?:[^/]*@)?|[/?#].*", "", url)


class Rest:
    """Safe for any number of threads: each request borrows a libcurl handle of its own.

    libcurl caches the CA and TLS sessions, so make a new one when a file has changed.
    """

    def __init__(
        self,
        *,
        ca: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        verify: bool = True,
        timeout: float = 10,
        idle_connections: int = 16,
    ) -> None:
        ffi.init_once(lib.rest_init, "libcurl")
        self._files = [os.fsencode(path) if path else b"" for path in (ca, cert, key)]
        self._verify = verify
        self._timeout = timeout
        # Last in, first out, so that a quiet daemon keeps using one warm connection.
        self._idle: deque[tuple[Any, float]] = deque(maxlen=idle_connections)

    def request(
        self,
        method: str,
        url: str,
        headers: Sequence[str] = (),
        body: bytes | None = None,
        peer: Peer = FABRIC_MANAGER,
        *,
        max_idle: float = math.inf,
        patience: float = math.inf,
    ) -> Response:
        """Returns whatever status came back. Raises FabricError if none did.

        A connection is reused if it last answered less than `max_idle` seconds ago. If that one
        breaks, or takes longer than `patience`, the error is a DeadConnection.
        """
        reused = self._borrow(max_idle)
        handle = reused or self._open()
        timeout = min(self._timeout, patience) if reused else self._timeout
        lines = [ffi.new("char[]", line.encode()) for line in (*headers, "Expect:")]
        reply = ffi.new("struct rest_reply *")
        failure = lib.rest_request(
            handle,
            method.encode(),
            url.encode(),
            [*lines, ffi.NULL],
            ffi.NULL if body is None else body,
            max(1, round(timeout * 1000)),
            MAX_REPLY_BYTES,
            reply,
        )
        if failure:
            cause = ffi.string(ffi.cast("enum rest_failure", failure))[len("REST_") :].lower()
            detail = printable(ffi.string(reply.detail).decode(errors="replace"), 200)
            ffi.release(handle)  # or the error's traceback would keep it, with its TLS state
            fault = next(fault for fault, causes in _FAILURES.items() if cause in causes)
            problem, remedy = _FAILURES[fault][cause]
            if cause == "timed_out" and timeout < self._timeout:  # which is not fm_timeout's doing
                problem = "{} did not answer within {timeout:.1f} s on an open connection"
            if cause == "dropped" and url.startswith("http:"):
                remedy = "if that is an https port, write https:// in {}"
            who, mib = f"{peer.role} at {host_of(url)}", MAX_REPLY_BYTES >> 20
            problem = problem.format(who, detail=detail, timeout=timeout, mib=mib)
            if reused:
                self._idle.clear()  # a firewall that has forgotten one has forgotten them all
            if reused and cause in ("timed_out", "dropped"):
                raise DeadConnection(problem, fault, outage=False)
            raise FabricError(
                problem,
                fault,
                remedy=remedy and remedy.format(peer.setting),
                outage=cause != "too_large",
                # libcurl connects again by itself if a reused connection closes after the request.
                unsent=cause in _WHILE_CONNECTING and not reused,
                transient=cause not in _LASTING,
            )
        content = ffi.unpack(reply.body, reply.length)
        self._put_back(handle)
        return Response(reply.status, content, min(reply.retry_after, MAX_RETRY_AFTER))

    def close(self) -> None:
        """Closes the idle connections now, and each of the others as its request ends."""
        idle, self._idle = self._idle, deque(maxlen=0)
        idle.clear()

    def _put_back(self, handle: Any) -> None:
        now = time.monotonic()
        self._idle.append((handle, now))
        with suppress(IndexError):
            while now - self._idle[0][1] > _IDLE_SECONDS:
                self._idle.popleft()

    def _borrow(self, max_idle: float) -> Any:
        with suppress(IndexError):
            while time.monotonic() - self._idle[-1][1] < max_idle:
                handle, answered_at = self._idle.pop()  # another thread may have been first
                if time.monotonic() - answered_at < max_idle:
                    return handle
        return None

    def _open(self) -> Any:
        handle = lib.rest_open(*(path or ffi.NULL for path in self._files), self._verify)
        if not handle:
            raise FabricError(
                "cannot start libcurl", FmFault.OTHER, remedy="it must be built with TLS"
            )
        return ffi.gc(handle, lib.rest_close)
