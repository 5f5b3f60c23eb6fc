"""Makes the Authorization header. Secrets are read when needed, so that they can be rotated."""

import base64
import math
import re
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_plus, urlencode

from slingshot.concurrency.coalescing import SingleFlight
from slingshot.concurrency.runtime import Runtime
from slingshot.config import Config
from slingshot.config.settings import HTTP_PROBLEM, HTTP_REMEDY, is_in_the_clear
from slingshot.errors import FabricError, FmFault
from slingshot.fabric.connections import Connections
from slingshot.fabric.replies import json_object, own_words
from slingshot.logs import log
from slingshot.native.rest import Peer, Response, host_of

_RENEW_AT = 0.75  # of the token's lifetime


class Auth:
    """Sends no header: the client certificate is all there is."""

    remedy = "check fm_mtls_cert, and whether it wants fm_auth=OAUTH or BASIC too"

    def header(self, rejected: str | None = None) -> str | None:
        """The header's value. `rejected` is a value that the server has just turned down."""
        return None

    def secrets(self) -> list[str]:
        """What must not be repeated if a server echoes it."""
        return []


class BasicAuth(Auth):
    def __init__(self, directory: Path) -> None:
        self._file = directory / "passwd"
        self._password = ""
        self.remedy = f"check fm_auth and the password in {self._file}"

    def header(self, rejected: str | None = None) -> str:
        self._password = password = _read_secret(self._file)
        credentials = f"cxi:{password}".encode(errors="surrogateescape")
        return f"Basic {base64.b64encode(credentials).decode()}"

    def secrets(self) -> list[str]:
        return [self._password]


class OAuth(Auth):
    def __init__(self, config: Config, connections: Connections, runtime: Runtime) -> None:
        self._directory = directory = config.auth_directory
        self._allows_http = config.fm_allow_http
        self._connections = connections
        self._runtime = runtime
        self._logins: SingleFlight[None, str] = SingleFlight(runtime)
        self._renewal_lock = threading.Lock()
        self._client_secret = ""
        self._bearer: str | None = None
        self._renew_at = self._expires_at = 0.0
        self.remedy = f"check that the client in {directory} may manage collectives"

    def header(self, rejected: str | None = None) -> str:
        bearer = self._usable(rejected)
        if not bearer:
            return self._logins.run(None, lambda: self._usable(rejected) or self._log_in())
        with self._renewal_lock:
            if (now := self._runtime.now()) >= self._renew_at:
                # If this renewal fails, try again halfway through what is left of the token.
                self._renew_at = (now + self._expires_at) / 2
                with suppress(RuntimeError):  # no thread to be had counts as a failed renewal
                    self._runtime.spawn(self._renew, "login")
        return bearer

    def secrets(self) -> list[str]:
        return [self._client_secret, quote_plus(self._client_secret, errors="surrogateescape")]

    def _usable(self, rejected: str | None) -> str | None:
        bearer = self._bearer
        return bearer if bearer != rejected and self._runtime.now() < self._expires_at else None

    def _renew(self) -> None:
        try:
            self._logins.run(None, self._log_in)
        except FabricError as error:
            log.warning("cannot renew the login, though its token is still valid: %s", error)

    def _log_in(self) -> str:
        endpoint = _read_secret(file := self._directory / "endpoint").strip()
        if not re.fullmatch(r"https?://[!-~]+", endpoint):
            raise _bad_file(f"{file} must hold the token endpoint's https:// URL")
        if is_in_the_clear(endpoint) and not self._allows_http:  # the file may have changed
            raise _bad_file(f"{file}: {HTTP_PROBLEM}", HTTP_REMEDY)
        self._client_secret = _read_secret(self._directory / "client-secret")
        form = {
            "grant_type": "client_credentials",
            "client_id": _read_secret(self._directory / "client-id"),
            "client_secret": self._client_secret,
            "scope": "openid",
        }
        started = self._runtime.now()
        body = urlencode(form, errors="surrogateescape").encode()
        response = self._send(endpoint, body)
        log.debug("login at %s: HTTP %d", host_of(endpoint), response.status)
        document = json_object(response) or {}
        token = document.get("access_token")
        if response.status != 200 or not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            raise self._failure(endpoint, response)
        lifetime = document.get("expires_in")
        if not isinstance(lifetime, int | float) or not 0 < lifetime < 2**32:
            lifetime = math.inf  # a 401 will tell us
        self._bearer = bearer = f"Bearer {token}"
        self._renew_at, self._expires_at = started + lifetime * _RENEW_AT, started + lifetime
        return bearer

    def _send(self, endpoint: str, form: bytes) -> Response:
        peer = Peer("the token endpoint", str(self._directory / "endpoint"))
        try:
            return self._connections.request("login", "POST", endpoint, (), form, peer)
        except FabricError as error:
            error.unsent = True
            raise

    def _failure(self, endpoint: str, response: Response) -> FabricError:
        problem = "no access_token in its reply"
        if response.status >= 300:
            problem = f"HTTP {response.status} {own_words(response, self.secrets())}".strip()
        ours = response.status < 500 and response.status != 429
        files = "client-id and client-secret" if response.status in (400, 401, 403) else "endpoint"
        return FabricError(
            f"cannot log in at the token endpoint {host_of(endpoint)}: {problem}",
            FmFault.AUTH,
            remedy=f"check {files} in {self._directory}" if ours else None,
            unsent=True,
            transient=not ours or response.status == 200,  # a garbled reply is no rejection
            retry_after=response.retry_after,
        )


def make_auth(config: Config, connections: Connections, runtime: Runtime) -> Auth:
    if config.fm_auth == "OAUTH":
        return OAuth(config, connections, runtime)
    return BasicAuth(config.auth_directory) if config.fm_auth == "BASIC" else Auth()


def _read_secret(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            text = file.read(65536).decode(errors="surrogateescape")
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
        raise _bad_file(problem, "check fm_auth and fm_authdir") from None
    return text.removeprefix("\ufeff").rstrip("\r\n")


def _bad_file(problem: str, remedy: str | None = None) -> FabricError:
    return FabricError(problem, FmFault.AUTH, remedy=remedy, unsent=True, transient=False)
