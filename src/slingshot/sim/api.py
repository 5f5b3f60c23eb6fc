"""The fabric manager's REST interface, as it answers when no fault is injected."""

import heapq
import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from aiohttp.web import BaseRequest, Response

from slingshot.sim.auth import Authenticator
from slingshot.sim.options import Options
from slingshot.sim.records import Job, Records
from slingshot.sim.replies import Refusal, error_reply, json_reply

ROUTES = ("job", "list", "token", "multicast")

_JOBS = "/fabric/collectives/jobs"
_PATH = re.compile(r"/token|/fabric/collectives/(jobs|multicasts)(?:/([^/]*))?")
_MAC = re.compile(r"[0-9A-F]:[0-9A-F]{2}:[0-9A-F]{2}")


class Target(NamedTuple):
    route: str
    name: str = ""  # of a job, or a multicast's number


def find_target(method: str, path: str, base_path: str) -> Target | None:
    match = _PATH.fullmatch(path, len(base_path)) if path.startswith(base_path) else None
    if not match:
        return None
    if not match[1]:
        return Target("token")
    name = unquote(match[2] or "")
    if match[1] == "multicasts":
        return Target("multicast", name)
    return Target("list" if method == "GET" and not name else "job", name)


class Api:
    def __init__(self, records: Records, auth: Authenticator, options: Options) -> None:
        self.quirks = set(options.quirks)
        self.deleted_names: set[str] = set()
        self._unlisted: set[str] = set()
        self._freed_token: str | None = None
        self._records = records
        self._auth = auth
        self._page_size = options.page_size

    def answer(self, request: BaseRequest, target: Target | None, body: Any) -> Response:
        try:
            if target is None:
                raise Refusal(404, "this listener has no such route")
            if target.route == "multicast":
                return self._multicast(request, target.name, body)
            if target.route == "token":
                _allow(request.method == "POST")
                return self._auth.login(request.content_type, str(body))
            if not self._auth.accepts(request.headers.get("Authorization", "")):
                return self._unauthorized()
            if target.route == "list":
                return self._list(request.query.get("after", ""))
            return self._job(request, target.name, body)
        except Refusal as refusal:
            # libfabric reads only "message".
            for_task = target and target.route == "multicast"
            return error_reply(refusal.status, str(refusal), "message" if for_task else self._key())

    def _key(self) -> str:
        return "detail" if "error-detail" in self.quirks else "message"

    def _unauthorized(self) -> Response:
        if self._auth.mode == "BASIC":
            return error_reply(401, "wrong user or password", self._key())
        return error_reply(
            403 if "expired-403" in self.quirks else 401,
            "the access token is expired or unknown",
            "html" if "expired-html" in self.quirks else self._key(),
        )

    def _list(self, after: str) -> Response:
        if "list-malformed" in self.quirks:
            return json_reply({})
        names = [name for name in self._records.jobs if name not in self._unlisted]
        if "list-keeps-deleted" in self.quirks:
            names += self.deleted_names - self._records.jobs.keys()
        listing: dict[str, Any] = {}
        if "paged-list" in self.quirks:
            # A cursor, not an offset: deleting while paging skips nothing.
            names = heapq.nsmallest(self._page_size + 1, (name for name in names if name > after))
            if len(names) > self._page_size:
                names.pop()
                listing["nextPageLink"] = f"{_JOBS}/?after={quote(names[-1], safe='')}"
        if not listing:  # its last page
            self._unlisted.clear()
        links = [f"{_JOBS}/{quote(name, safe='')}" for name in names]
        return json_reply({"documentLinks": links, "documentCount": len(links), **listing})

    def _job(self, request: BaseRequest, name: str, body: Any) -> Response:
        _allow(request.method in (("GET", "PATCH", "DELETE") if name else ("POST",)))
        if request.method == "POST":
            return self._create(_json_object(request, body))
        job = self._records.jobs.get(name)
        if job is None:
            return self._missing(request.method, name)
        if request.method == "PATCH":
            return self._patch(job, _json_object(request, body))
        if request.method == "GET":
            return self._show(job, sessionToken="read-no-token", mcastLimit="limit-hidden")
        if "delete-ignored" not in self.quirks:
            self._records.remove(name)
            self._freed_token = job.token
            if self.quirks & {"deleted-name-409", "list-keeps-deleted"}:
                self.deleted_names.add(name)
        return self._show(job)

    def _show(self, job: Job, **hidden_by: str) -> Response:
        """Each keyword is a field, with the quirk that hides it."""
        fields = job.document().items()
        return json_reply({k: value for k, value in fields if hidden_by.get(k) not in self.quirks})

    def _refuse_if(self, quirk: str, status: int, text: str) -> None:
        if quirk in self.quirks:
            raise Refusal(status, text)

    def _missing(self, method: str, name: str) -> Response:
        if method == "GET":
            if (job_id := re.search(r"-([0-9]{10})\Z", name)) and int(job_id[1]) >= 2**31:
                self._refuse_if("high-id-500", 500, "the job id is out of range")
                self._refuse_if("high-id-400", 400, "the job id is out of range")
            if "missing-200" in self.quirks:
                return json_reply({})
        if method == "DELETE":
            self._refuse_if("delete-missing-400", 400, f"there is no job {name}")
            if "delete-missing-200" in self.quirks:
                return Response()
        if method == "PATCH" and "patch-creates" in self.quirks:
            return self._show(self._records.add(name, 0))
        raise Refusal(404, f"there is no job {name}")

    def _create(self, body: dict[str, Any]) -> Response:
        self._refuse_if("create-403", 403, "this client may only read")
        name, limit = _field(body, "jobID", str), _field(body, "mcastLimit", int)
        if not name or not name.isprintable() or limit < 0:
            raise Refusal(400, "jobID must be a printable name, and mcastLimit at least 0")
        if re.search(r"-r[0-9]+\Z", name):
            self._refuse_if("requeue-name-400", 400, f"{name} is not a valid jobID")
        job = self._records.jobs.get(name)
        if job is None:
            job = self._add(name, limit + ("limit-changed" in self.quirks))
        elif "duplicate-replaces" in self.quirks:
            self._records.set_token(job)
        elif "duplicate-200" not in self.quirks:
            raise Refusal(409, f"job {name} already exists")
        return self._show(job, sessionToken="create-no-token")

    def _add(self, name: str, limit: int) -> Job:
        if "deleted-name-409" in self.quirks and name in self.deleted_names:
            raise Refusal(409, f"job {name} was deleted, and its name cannot be used again")
        free = (
            0 if "no-room" in self.quirks else max(self._records.pool - self._records.reserved, 0)
        )
        if limit > free:
            raise Refusal(
                400 if "pool-full-400" in self.quirks else 507,
                f"not enough multicast addresses: {limit} wanted, "
                f"{free} of {self._records.pool} free",
            )
        job = self._records.add(name, limit)
        if "token-reused" in self.quirks:
            self._records.set_token(job, self._freed_token)
        self._freed_token = None
        if "list-lags" in self.quirks:
            self._unlisted.add(name)
        return job

    def _patch(self, job: Job, body: dict[str, Any]) -> Response:
        steps = _field(body, "jobSteps", dict)
        if any(value is not None for value in steps.values()):
            raise Refusal(400, "a step can only be set to null")
        if not all(step.isdecimal() for step in steps):
            self._refuse_if("numeric-steps", 400, "a step's id must be a number")
        changes = [self._records.release_step(job, step) for step in steps]
        if "patch-new-token" in self.quirks:
            self._records.set_token(job)
        if not any(changes):
            self._refuse_if("patch-noop-400", 400, "there is no such step")
            self._refuse_if("patch-noop-404", 404, "there is no such step")
            if "patch-noop-304" in self.quirks:
                return Response(status=304)
        return self._show(job)

    def _multicast(self, request: BaseRequest, number: str, body: Any) -> Response:
        _allow(request.method == ("DELETE" if number else "POST"))
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        job = self._records.by_token.get(token) if scheme == "Bearer" else None
        if job is None:
            raise Refusal(401, "the session token belongs to no job")
        if number:
            if not re.fullmatch(r"[0-9]{1,9}", number):
                raise Refusal(404, f"there is no multicast {number}")
            self._records.delete_multicast(job, int(number))
            return json_reply({"mcastID": int(number)})
        fields = _json_object(request, body)
        if _field(fields, "jobID", str) != job.name:
            raise Refusal(403, "the session token belongs to another job")
        members = _field(fields, "macs", list)
        if not members or not all(isinstance(mac, str) and _MAC.fullmatch(mac) for mac in members):
            raise Refusal(400, "macs must list addresses as X:XX:XX in upper-case hex")
        _field(fields, "vni", int)
        _field(fields, "timeout", int)
        step = _field(fields, "jobStepID", str)
        address, root = self._records.create_multicast(job, step, members)
        return json_reply({"mcastID": address, "hwRoot": f"00:00:00:0{root}"})


def _allow(method_fits: bool) -> None:
    if not method_fits:
        raise Refusal(405, "this route does not take that method")


def _json_object(request: BaseRequest, body: Any) -> dict[str, Any]:
    if request.content_type != "application/json":
        raise Refusal(415, "Content-Type must be application/json")
    if not isinstance(body, dict):
        raise Refusal(400, "the body must be a JSON object")
    return body


def _field(body: dict[str, Any], key: str, kind: type) -> Any:
    if type(body.get(key)) is not kind:
        raise Refusal(400, f"{key} must be present and of type {kind.__name__}")
    return body[key]
