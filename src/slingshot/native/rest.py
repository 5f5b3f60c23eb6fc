"""HTTP requests through libcurl, over connections that are kept open."""

import os
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slingshot._native import ffi, lib
from slingshot.errors import FabricError
from slingshot.logs import printable

MAX_REPLY_BYTES = 16 * 2**20
# A mistaken header must not switch collectives off for the day.
MAX_RETRY_AFTER = 300
# After this long, connections that a burst opened are closed again.
_IDLE_SECONDS = 60

_CHECK_CERT = "check fm_mtls_cert and fm_mtls_key"
_MESSAGES = {
    "name_not_found": "cannot find {peer}: no such host name; check the URL and DNS",
    "refused": "{peer} refused the connection; is it running?",
    "unreachable": "cannot reach {peer}; check the route and firewalls",
    "timed_out": "{peer} timed out after {timeout:g} s",
    "server_cert_untrusted": "{peer} has an untrusted certificate; set fm_mtls_ca to its CA",
    "server_cert_expired": "{peer} has an expired certificate; renew it, or check this clock",
    "server_cert_not_yet_valid": "{peer} has a certificate that is not valid yet; check the clocks",
    "server_cert_wrong_name": "{peer} has a certificate for another host name; put that in the URL",
    "client_cert_rejected": "{peer} rejected our client certificate ({detail}); " + _CHECK_CERT,
    "client_cert_unusable": "cannot use our client certificate ({detail}); " + _CHECK_CERT,
    "ca_unusable": "cannot load the CA certificates ({detail}); check fm_mtls_ca",
    "handshake": "the TLS handshake with {peer} failed ({detail}); is that an https port?",
    "closed_after_handshake": "{peer} closed the connection without a reply; if it always does, "
    "it has rejected our client certificate: " + _CHECK_CERT,
    "dropped": "{peer} dropped the connection before its reply was complete",
    "too_large": f"{{peer}} sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB",
    "other": "the request to {peer} failed: {detail}",
}


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes = field(repr=False)
    retry_after: int = 0


def host_of(url: str) -> str:
    return re.sub(r"^\w+://(?:[^/]*@)?|[/?#].*", "", url)


class Rest:
    """Safe for any number of threads: each request borrows a libcurl handle of its own."""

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
        self._idle: deque[tuple[Any, object, float]] = deque(maxlen=idle_connections)

    def request(
        self,
        method: str,
        url: str,
        headers: Sequence[str] = (),
        body: bytes | None = None,
        role: str = "the fabric manager",
    ) -> Response:
        """Returns whatever status came back. Raises FabricError if none did."""
        handle, stamp = self._borrow()
        lines = [ffi.new("char[]", line.encode()) for line in (*headers, "Expect:")]
        reply = ffi.new("struct rest_reply *")
        failure = lib.rest_request(
            handle,
            method.encode(),
            url.encode(),
            [*lines, ffi.NULL],
            ffi.NULL if body is None else body,
            max(1, round(self._timeout * 1000)),
            MAX_REPLY_BYTES,
            reply,
        )
        if failure:
            cause = ffi.string(ffi.cast("enum rest_failure", failure))[len("REST_") :].lower()
            detail = printable(ffi.string(reply.detail).decode(errors="replace"), 200)
            peer = f"{role} at {host_of(url)}"
            message = _MESSAGES[cause].format(peer=peer, detail=detail, timeout=self._timeout)
            raise FabricError(message, cause, outage=cause != "too_large")
        content = ffi.unpack(reply.body, reply.length)
        self._put_back(handle, stamp)
        return Response(reply.status, content, min(reply.retry_after, MAX_RETRY_AFTER))

    def _put_back(self, handle: Any, stamp: object) -> None:
        now = time.monotonic()
        self._idle.append((handle, stamp, now))
        with suppress(IndexError):
            while now - self._idle[0][2] > _IDLE_SECONDS:
                self._idle.popleft()

    def _borrow(self) -> tuple[Any, object]:
        # libcurl caches the CA and TLS sessions, so rotated files need a new handle.
        stamp = [_stamp(path) for path in self._files if path]
        try:
            while True:
                handle, opened_with, _ = self._idle.pop()
                if opened_with == stamp:
                    return handle, stamp
        except IndexError:
            handle = lib.rest_open(*(path or ffi.NULL for path in self._files), self._verify)
        if not handle:
            raise FabricError("cannot start libcurl; it must be built with TLS", "other")
        return ffi.gc(handle, lib.rest_close), stamp


def _stamp(path: bytes) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None  # libcurl will say what is wrong with the file
    return status.st_ino, status.st_ctime_ns, status.st_size
