"""The simulated fabric manager: puts the parts together and takes a request through them."""

import asyncio
import json
import time
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp.web import BaseRequest, Response

from slingshot.sim.api import ROUTES, Api, Target, find_target
from slingshot.sim.auth import Authenticator
from slingshot.sim.faults import Faults
from slingshot.sim.listener import Listener, tls_context
from slingshot.sim.options import Options
from slingshot.sim.pki import LOOPBACK, Pki
from slingshot.sim.records import Records
from slingshot.sim.traffic import Traffic


class Manager:
    def __init__(self, directory: Path, options: Options) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.options = options
        self.delay_ms = options.delay_ms
        self.traffic = Traffic(options.log_size)
        self.records = Records(options.pool)
        self.faults = Faults(options.seed)
        self._silenced: set[asyncio.Transport] = set()
        self._listener = Listener(options.host, options.port, self.traffic)
        self._task_listener = Listener(options.host, options.task_port, self.traffic)
        self._base_path = f"/{options.base_path.strip('/')}".rstrip("/")
        self.url = f"https://{options.host}:{self._listener.port}{self._base_path}"
        self.task_url = f"https://{options.host}:{self._task_listener.port}{self._base_path}"
        self.pki = Pki(options.pki or directory / "pki")
        self.server_cert = options.server_cert or [str(path) for path in self._own_certificate()]
        self.auth = Authenticator(directory / "auth", options, f"{self.url}/token")
        self.api = Api(self.records, self.auth, options)

    def _own_certificate(self) -> tuple[Path, Path]:
        if self.options.host in LOOPBACK:
            return self.pki.server
        return self.pki.issue_server("host", hosts=[self.options.host])

    async def start(self) -> None:
        mtls = self.options.mtls
        # Without mTLS a workload manager has only fm_url, which must then serve everything.
        routes = ("job", "list", "token") if mtls else ROUTES
        task_routes = ("multicast",) if mtls else ROUTES
        context = tls_context(self.server_cert, self.pki.ca if mtls else None)
        task_context = tls_context(self.server_cert, None)
        try:
            await self._listener.open(partial(self._handle, routes), context)
            await self._task_listener.open(partial(self._handle, task_routes), task_context)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        await self._listener.shut()
        await self._task_listener.shut()

    @property
    def is_listening(self) -> bool:
        return self._listener.is_open

    def release_ports(self) -> None:
        self._listener.release()
        self._task_listener.release()

    async def _handle(self, routes: tuple[str, ...], request: BaseRequest) -> Response:
        self.traffic.in_flight.rise()
        try:
            arrival = time.monotonic()
            due = arrival + self.delay_ms / 1000
            target = find_target(request.method, request.rel_url.raw_path, self._base_path)
            if target and target.route not in routes:
                target = None
            body = await _read_body(request)
            entry = self._log(request, target, body, arrival)
            reply = await self._answer(request, target, body)
            if (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(wait)
        finally:
            self.traffic.in_flight.fall()
        if reply is None:
            if request.transport:
                request.transport.abort()
            raise asyncio.CancelledError  # how aiohttp itself ends a request with no connection
        entry["status"] = reply.status
        return reply

    async def _answer(
        self, request: BaseRequest, target: Target | None, body: Any
    ) -> Response | None:
        if request.transport in self._silenced:
            await asyncio.Event().wait()  # until the client gives up
        fault = self.faults.pick(request.method, target, body) if target else None
        if fault is None:
            return self.api.answer(request, target, body)
        self.traffic.faults += 1
        return await self.faults.apply(fault, partial(self.api.answer, request, target, body))

    def _log(
        self, request: BaseRequest, target: Target | None, body: Any, arrival: float
    ) -> dict[str, Any]:
        entry = {
            "method": request.method,
            "host": request.headers.get("Host"),
            "path": request.raw_path,
            "auth": request.headers.get("Authorization", "").partition(" ")[0] or None,
            "body": body,
            "status": None,
            "time": arrival,
        }
        self.traffic.log.append(entry)
        self.traffic.by_method[request.method] += 1
        if target and target.route == "token":
            self.traffic.logins += 1
        return entry


async def _read_body(request: BaseRequest) -> Any:
    """Parsed if it is JSON, otherwise text; None if there is none."""
    if not request.body_exists:
        return None
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    text = (await request.read()).decode("utf-8", "replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text or None
