"""One method for each request of the collectives API. Retrying is the caller's business."""

import functools
import json
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

from slingshot.config import Config
from slingshot.errors import ConfigError, FabricError
from slingshot.fabric.auth import make_auth
from slingshot.fabric.replies import JOBS_PATH, malformed, own_words, read_page, read_record
from slingshot.logs import log
from slingshot.metrics import Metrics
from slingshot.model import Record
from slingshot.native.rest import Response, Rest

MAX_PAGES = 1000
# Jobs being registered at once: enough for a full machine to start within srun's wait.
MAX_REGISTRATIONS = 64

# Not 500, which may be about one record only.
_OUTAGE_STATUSES = frozenset({401, 403, 408, 429, 502, 503, 504})

P = ParamSpec("P")
T = TypeVar("T")


def _counts_errors(
    method: Callable[Concatenate["Fabric", P], T],
) -> Callable[Concatenate["Fabric", P], T]:
    @functools.wraps(method)
    def counted(self: "Fabric", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(self, *args, **kwargs)
        except FabricError as error:
            self._metrics.fm_error(error.cause)
            raise

    return counted


class Fabric:
    """Safe for any number of threads. Every method raises FabricError if it cannot tell."""

    def __init__(
        self,
        config: Config,
        metrics: Metrics | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not config.management_url:
            raise ConfigError("fm_url is not set in slingshot.conf; set it to the fabric manager")
        self._base = config.management_url
        self._metrics = metrics or Metrics()
        self._rest = Rest(
            ca=config.fm_mtls_ca,
            cert=config.fm_mtls_cert,
            key=config.fm_mtls_key,
            verify=config.fm_verify,
            timeout=config.fm_timeout,
            idle_connections=max(config.fm_connections, MAX_REGISTRATIONS),
        )
        self._auth = make_auth(config, self._rest, clock)

    def log_in(self) -> None:
        """Gets the credentials ready, as every request would."""
        self._auth.header()

    @_counts_errors
    def get(self, name: str) -> Record | None:
        response = self._call("GET", _path(name), also=(404,))
        return None if response.status == 404 else read_record(name, response)

    @_counts_errors
    def create(self, name: str, limit: int) -> Record:
        return read_record(
            name, self._call("POST", JOBS_PATH, {"jobID": name, "mcastLimit": limit})
        )

    @_counts_errors
    def release_step(self, name: str, step: str) -> bool:
        """Returns False if the record is gone."""
        response = self._call("PATCH", _path(name), {"jobSteps": {step: None}}, also=(304, 404))
        return response.status != 404

    @_counts_errors
    def delete(self, name: str) -> None:
        self._call("DELETE", _path(name), also=(404,))

    @_counts_errors
    def names(self) -> list[str]:
        """Every record on the fabric, whoever made it."""
        names: list[str] = []
        visited: set[str] = set()
        path: str | None = f"{JOBS_PATH}/"
        while path:
            if path in visited or len(visited) == MAX_PAGES:
                raise malformed("listing", f"loops, or has more than {MAX_PAGES} pages")
            visited.add(path)
            page, path = read_page(self._call("GET", path), self._base)
            names += page
        return list(dict.fromkeys(names))

    def _call(
        self, method: str, path: str, document: object = None, also: tuple[int, ...] = ()
    ) -> Response:
        body = None if document is None else json.dumps(document)
        header = self._auth.header()
        response = self._send(method, path, body, header)
        # An expired token has been seen as either, with any kind of body.
        if response.status in (401, 403) and (fresh := self._auth.header(header)) != header:
            header = fresh
            response = self._send(method, path, body, header)
        if 200 <= response.status < 300 or response.status in also:
            return response
        raise self._failure(method, response, header)

    def _send(self, method: str, path: str, body: str | None, header: str | None) -> Response:
        headers = ["Content-Type: application/json"]
        if header:
            headers.append(f"Authorization: {header}")
        started = time.monotonic()
        outcome = "no reply"
        try:
            content = body.encode() if body else None
            response = self._rest.request(method, self._base + path, headers, content)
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

    def _failure(self, method: str, response: Response, header: str | None) -> FabricError:
        status = response.status
        words = own_words(response, [*self._auth.secrets(), (header or "").partition(" ")[2]])
        message = f"the fabric manager answered {method} with HTTP {status}"
        message += f": {words}" if words else ""
        if status in (401, 403):
            message += f"; it does not accept our credentials: {self._auth.remedy}"
        elif status == 404 or 300 <= status < 400:
            message += "; check fm_url and fm_mtls_url (redirects are not followed)"
        return FabricError(
            message,
            f"http_{status}",
            status=status,
            outage=status in _OUTAGE_STATUSES,
            retry_after=response.retry_after,
        )


def _path(name: str) -> str:
    # libcurl would resolve "." and ".." as path steps.
    return f"{JOBS_PATH}/{quote(name, safe='') if name.strip('.') else '%2E' * len(name)}"
