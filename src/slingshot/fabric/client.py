"""One method for each request of the collectives API. Retrying is the caller's business."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import Config
from slingshot.errors import FabricError, FmFault
from slingshot.events import Events, FmFailed
from slingshot.fabric.auth import make_auth
from slingshot.fabric.connections import Connections
from slingshot.fabric.replies import JOBS_PATH, malformed, own_words, read_page, read_record
from slingshot.fabric.tls import TlsClient
from slingshot.logs import log
from slingshot.model import Record
from slingshot.native.rest import FM_URL, Response, Rest

MAX_PAGES = 1000
# Jobs being registered at once. One user may have 64: enough for 750 jobs within srun's wait.
MAX_REGISTRATIONS = 96

# Not 500, which may be about one record only.
_OUTAGE_STATUSES = frozenset({401, 403, 408, 429, 502, 503, 504})
_FAULTS = {401: FmFault.AUTH, 403: FmFault.AUTH, 408: FmFault.TIMEOUT, 409: FmFault.CONFLICT}
_FAULTS[507] = FmFault.POOL_FULL


class Fabric:
    """Safe for any number of threads. Every method raises FabricError if it cannot tell."""

    def __init__(
        self,
        config: Config,
        events: Events | None = None,
        runtime: Runtime = SYSTEM,
        rest: Rest | TlsClient | None = None,
    ) -> None:
        self._base = config.management_url or ""
        self._events = events or Events()
        self._runtime = runtime
        self._tls = TlsClient(config, max(config.fm_connections, MAX_REGISTRATIONS))
        self._connections = Connections(rest or self._tls, runtime)
        self.patience, self.close = self._connections.patience, self._tls.close
        self._auth = make_auth(config, self._connections, runtime)

    def reload(self, config: Config) -> None:
        """Takes up other credentials, TLS settings or time-out, but not another URL."""
        self._tls.reload(config)
        self._auth = make_auth(config, self._connections, self._runtime)

    @property
    def certificate_error(self) -> str | None:
        """Set while an earlier client certificate is used, because the files cannot be."""
        return self._tls.pair_error

    def log_in(self) -> None:
        """Gets the credentials ready, as every request would."""
        self._auth.header()

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except FabricError as error:
            self._events.publish(FmFailed(error.fault))
            raise

    def get(self, name: str) -> Record | None:
        with self._reported():
            return self.peek(name)

    def peek(self, name: str) -> Record | None:
        """Like `get`, for another cluster's record: a failure is no error of ours."""
        response = self._call("GET", _path(name), also=(404,))
        return None if response.status == 404 else read_record(name, response)

    def create(self, name: str, limit: int) -> Record:
        with self._reported():
            return read_record(
                name, self._call("POST", JOBS_PATH, {"jobID": name, "mcastLimit": limit})
            )

    def release_step(self, name: str, step: str) -> str | None:
        """Returns None for a 404, or else the record's token if the reply shows that."""
        with self._reported():
            response = self._call("PATCH", _path(name), {"jobSteps": {step: None}}, also=(304, 404))
        with suppress(FabricError):
            return None if response.status == 404 else read_record(name, response).token
        return ""

    def delete(self, name: str) -> None:
        # A server that does not unescape paths could take this one for another record's. The
        # GET then raises, because its reply is about another job.
        if "%" in _path(name) and not self.get(name):
            return
        with self._reported():
            self._call("DELETE", _path(name), also=(404,))

    def names(self) -> list[str]:
        """Every record on the fabric, whoever made it."""
        with self._reported():
            names: list[str] = []
            visited: set[str] = set()
            path: str | None = f"{JOBS_PATH}/"
            while path:
                if path in visited or len(visited) == MAX_PAGES:
                    raise malformed("listing", f"loops, or has more than {MAX_PAGES} pages")
                visited.add(path)
                page, path = read_page(self._call("LIST", path), self._base)
                names += page
            return list(dict.fromkeys(names))

    def _call(
        self, kind: str, path: str, document: object = None, also: tuple[int, ...] = ()
    ) -> Response:
        body = None if document is None else json.dumps(document)
        header = self._auth.header()
        response = self._send(kind, path, body, header)
        # An expired token has been seen as either, with any kind of body.
        if response.status in (401, 403) and (fresh := self._auth.header(header)) != header:
            header = fresh
            response = self._send(kind, path, body, header)
        if 200 <= response.status < 300 or response.status in also:
            return response
        raise self._failure(kind, response, header)

    def _send(self, kind: str, path: str, body: str | None, header: str | None) -> Response:
        method, headers = _method(kind), ["Content-Type: application/json"]
        if header:
            headers.append(f"Authorization: {header}")
        started = time.monotonic()
        outcome = "no reply"
        try:
            content = body.encode() if body else None
            response = self._connections.request(kind, method, self._base + path, headers, content)
            outcome = f"HTTP {response.status}"
            return response
        finally:
            log.debug(
                "FM %s %s%s%s: %s in %.1f ms",
                method,
                path,
                f" {body}" if body else "",
                f" ({header.split()[0]} ***)" if header else "",
                outcome,
                (time.monotonic() - started) * 1000,
            )

    def _failure(self, kind: str, response: Response, header: str | None) -> FabricError:
        status = response.status
        words = own_words(response, [*self._auth.secrets(), (header or "").partition(" ")[2]])
        message = f"the fabric manager answered {_method(kind)} with HTTP {status}"
        message += f": {words}" if words else ""
        fault, remedy = _FAULTS.get(status, FmFault.HTTP), None
        if fault is FmFault.AUTH:
            remedy = f"it does not accept our credentials: {self._auth.remedy}"
        elif 300 <= status < 400:
            remedy = f"check {FM_URL} (redirects are not followed)"
        elif status == 404 or (kind == "LIST" and status in (400, 405)):
            remedy = f"check the scheme, port and path in {FM_URL}: we add {JOBS_PATH} to it"
        return FabricError(
            message,
            fault,
            remedy=remedy,
            status=status,
            outage=status in _OUTAGE_STATUSES,
            transient=status in (408, 409, 429) or (status >= 500 and status != 507),
            retry_after=response.retry_after,
        )


def _method(kind: str) -> str:
    return "GET" if kind == "LIST" else kind


def _path(name: str) -> str:
    # libcurl would resolve "." and ".." as path steps.
    return f"{JOBS_PATH}/{quote(name, safe='') if name.strip('.') else '%2E' * len(name)}"
