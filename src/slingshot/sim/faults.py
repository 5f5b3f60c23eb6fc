"""Ways for a request to go wrong, and which requests they hit."""

import asyncio
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from aiohttp.web import Response

from slingshot.sim.api import ROUTES, Target
from slingshot.sim.options import SimulatorError, check_choice, check_number
from slingshot.sim.replies import error_reply, json_reply

_SELECTORS = ("method", "route", "name", "times", "probability")
_ERROR = ("status", "style", "text", "retry_after")
KINDS = {
    "status": _ERROR,
    "raw": ("body", "status"),
    "hang": ("act_first",),
    "slow": ("delay_ms", "act_first"),
    "drop": (),
    "lost": _ERROR,
    "no_token": (),
    "oversized": ("size",),
    "redirect": ("location", "status"),
}
_TEXT_SETTINGS = ("method", "route", "name", "style", "text", "body", "location", "retry_after")


@dataclass
class Fault:
    kind: str
    method: str | None = None
    route: str | None = None
    times: int | None = None  # hits left; None is no limit
    probability: float = 1.0
    status: int | None = None
    style: str = "message"
    text: str = "simulated fault"
    retry_after: int | str | None = None
    body: str = ""
    delay_ms: float = 1000
    act_first: bool = False
    size: int = 64 << 20
    location: str = "/redirected"
    name: str | None = None  # of the one record that it hits

    def __post_init__(self) -> None:
        if self.method is not None:
            self.method = str(self.method).upper()
            check_choice("method", self.method, ("GET", "POST", "PATCH", "DELETE"))
        if self.route is not None:
            check_choice("route", self.route, ROUTES)
        if self.times is not None:
            check_number("times", self.times)
        if self.status is not None:
            check_number("status", self.status, 200, 599)
        check_choice("style", self.style, ("message", "detail", "html", "empty"))
        check_number("probability", self.probability, high=1)
        check_number("delay_ms", self.delay_ms)
        check_number("size", self.size, high=1 << 30)
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is str and not isinstance(value, str):
                raise SimulatorError(f"{field.name} must be text, not {value!r}")

    def error(self) -> Response:
        reply = error_reply(int(self.status or 503), self.text, self.style)
        if self.retry_after is not None:
            reply.headers["Retry-After"] = str(self.retry_after)
        return reply


def make_fault(kind: str, settings: dict[str, Any]) -> Fault:
    check_choice("fault", kind, KINDS)
    for name in settings:
        check_choice(f"{kind} setting", name, KINDS[kind] + _SELECTORS)
    return Fault(kind, **settings)


def parse_fault(spec: str) -> tuple[str, dict[str, Any]]:
    """Read KIND[,KEY=VALUE]... as given on the command line."""
    kind, *pairs = spec.split(",")
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise SimulatorError(f"{pair!r} in fault {spec!r} is not KEY=VALUE")
        try:
            settings[key] = value if key in _TEXT_SETTINGS else json.loads(value)
        except ValueError:
            raise SimulatorError(
                f"{key} in fault {spec!r} must be a number, true or false"
            ) from None
    make_fault(kind, settings)
    return kind, settings


class Faults:
    def __init__(self, seed: int) -> None:
        self._active: list[Fault] = []
        self._random = random.Random(seed)
        self._hung: set[asyncio.Event] = set()

    def add(self, fault: Fault) -> None:
        self._active.append(fault)

    def clear(self) -> None:
        self._active.clear()
        for cleared in self._hung:
            cleared.set()

    def pick(self, method: str, target: Target, body: object) -> Fault | None:
        """The first fault that hits this request, in the order they were added."""
        name = target.name or (body.get("jobID") if isinstance(body, dict) else None)
        for fault in self._active:
            if fault.method not in (None, method) or fault.route not in (None, target.route):
                continue
            if fault.name is not None and (target.route, name) != ("job", fault.name):
                continue
            if fault.kind == "no_token" and not _may_return_token(method, target, fault):
                continue
            if fault.times is not None and fault.times <= 0:
                continue
            if self._random.random() < fault.probability:
                if fault.times is not None:
                    fault.times -= 1
                return fault
        return None

    async def apply(self, fault: Fault, act: Callable[[], Response]) -> Response | None:
        """`act` serves the request in the normal way. None means: drop the connection."""
        match fault.kind:
            case "status":
                return fault.error()
            case "raw":
                body = fault.body.encode("utf-8", "surrogateescape")
                status = int(fault.status or 200)
                return Response(status=status, body=body, content_type="application/json")
            case "redirect":
                headers = {"Location": fault.location}
                return Response(status=int(fault.status or 307), headers=headers)
            case "hang" | "slow":
                reply = act() if fault.act_first else None
                await (
                    self._hang() if fault.kind == "hang" else asyncio.sleep(fault.delay_ms / 1000)
                )
                return act() if reply is None else reply
            case "lost":
                act()
                return fault.error() if fault.status else None
            case "no_token":
                return _without_token(act())
            case "oversized":
                # Still valid JSON, so only a size limit can refuse it.
                reply = act()
                reply.body = _body(reply).ljust(int(fault.size))
                return reply
        return None

    async def _hang(self) -> None:
        cleared = asyncio.Event()
        self._hung.add(cleared)
        try:
            await cleared.wait()
        finally:
            self._hung.remove(cleared)


def _may_return_token(method: str, target: Target, fault: Fault) -> bool:
    return fault.route == "token" or (target.route == "job" and method in ("GET", "POST"))


def _body(reply: Response) -> bytes:
    return reply.body if isinstance(reply.body, bytes) else b""


def _without_token(reply: Response) -> Response:
    if reply.status != 200:
        return reply
    document = json.loads(_body(reply))
    document.pop("sessionToken", None)
    document.pop("access_token", None)
    return json_reply(document)
