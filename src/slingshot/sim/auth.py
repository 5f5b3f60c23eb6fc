"""The workload manager's credentials: the files it reads, and the checks they must pass."""

import base64
import secrets
import time
from pathlib import Path
from urllib.parse import parse_qs

from aiohttp.web import Response

from slingshot.sim.files import replace_file
from slingshot.sim.options import Options, SimulatorError
from slingshot.sim.replies import Refusal, json_reply

_CLIENT_ID = "slingshot-sim"
_SECRET_FILES = {"BASIC": "passwd", "OAUTH": "client-secret"}


class Authenticator:
    def __init__(self, directory: Path, options: Options, endpoint: str) -> None:
        self.directory = directory
        self.mode = options.auth
        self._lifetime = options.token_lifetime
        self._expiries: dict[str, float] = {}  # by Authorization header, oldest first
        self._secret = self._basic_header = ""
        directory.mkdir(mode=0o700, exist_ok=True)
        if self.mode == "OAUTH":
            self._write("endpoint", endpoint)
            self._write("client-id", _CLIENT_ID)
        if self.mode != "NONE":
            given = options.password if self.mode == "BASIC" else options.client_secret
            self.rotate(given or self._stored_secret() or secrets.token_urlsafe(18))

    def rotate(self, secret: str, write: bool = True) -> None:
        if self.mode == "NONE":
            raise SimulatorError("with auth NONE there is no secret to rotate")
        self._basic_header = "Basic " + base64.b64encode(b"cxi:" + secret.encode()).decode()
        self._secret = secret
        if write:
            self._write(_SECRET_FILES[self.mode], secret)

    def expire_tokens(self) -> None:
        self._expiries.clear()

    def accepts(self, header: str) -> bool:
        if self.mode == "OAUTH":
            return time.monotonic() < self._expiries.get(header, 0)
        return self.mode == "NONE" or header == self._basic_header

    def login(self, content_type: str, body: str) -> Response:
        """The client credentials grant of RFC 6749, with that document's errors."""
        if self.mode != "OAUTH":
            raise Refusal(404, f"there is no token endpoint with auth {self.mode}")
        if content_type != "application/x-www-form-urlencoded":
            return _oauth_error(400, "invalid_request", "the body must be a form")
        form = parse_qs(body)
        if form.get("grant_type") != ["client_credentials"]:
            return _oauth_error(400, "unsupported_grant_type", "use client_credentials")
        if form.get("client_id") != [_CLIENT_ID] or form.get("client_secret") != [self._secret]:
            return _oauth_error(401, "invalid_client", "wrong client id or secret")
        now = time.monotonic()
        while self._expiries and self._expiries[oldest := next(iter(self._expiries))] <= now:
            del self._expiries[oldest]
        token = secrets.token_urlsafe(32)
        self._expiries[f"Bearer {token}"] = now + self._lifetime
        return json_reply(
            {"access_token": token, "token_type": "Bearer", "expires_in": self._lifetime}
        )

    def _stored_secret(self) -> str:
        path = self.directory / _SECRET_FILES[self.mode]
        return path.read_text("utf-8", "replace").rstrip("\n") if path.exists() else ""

    def _write(self, name: str, value: str) -> None:
        replace_file(self.directory / name, f"{value}\n".encode())


def _oauth_error(status: int, code: str, text: str) -> Response:
    return json_reply({"error": code, "error_description": text}, status)
