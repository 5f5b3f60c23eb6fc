"""A model fabric manager, which answers in HTTP statuses and JSON."""

import itertools
import json
from urllib.parse import quote, unquote

from slingshot.native.rest import Response

URL = "https://fm.invalid"
_JOBS = "/fabric/collectives/jobs"

# Other clusters' records of one address each, and names nearly those of our jobs 10 and 99.
FOREIGN = (
    *("other-10", "c-x-10", "cc-99", "C-99", "c-", "c-0", "c-099", "c-+99", "c-99 ", "c-9_9"),
    *("c-99-r0", "c-10-r0", "c-99-r01", "c-99-r", "c-99.0", "c-4294967395", "c-\u0669\u0669"),
)


class ModelFabric:
    def __init__(self, room, duplicate_is_ok, before_write):
        """`before_write(call, step)` sees each write just before it takes effect."""
        self._numbers = itertools.count(1)
        self.records = {name: self._new(name, 1) for name in FOREIGN}
        for record in self.records.values():
            record["jobSteps"]["0"] = [next(self._numbers)]
        self._room = room + len(FOREIGN)
        self._duplicate_is_ok = duplicate_is_ok
        self._before_write = before_write
        self.after_post = lambda call, records: None

    @staticmethod
    def kind_of(method, url):
        return "LIST" if url.endswith(f"{_JOBS}/") else method

    @staticmethod
    def name_in(method, url, body):
        """None for the listing."""
        if method == "POST":
            return json.loads(body)["jobID"]
        return unquote(url.removeprefix(f"{URL}{_JOBS}/")) or None

    @property
    def tokens(self):
        """Of the records that bear the cluster's name, by name."""
        records = self.records.items()
        return {name: record["sessionToken"] for name, record in records if name not in FOREIGN}

    def answer(self, call, body):
        """Notes in the call what the reply shows."""
        response = self._answer(call, json.loads(body) if body else {})
        tokens = self.tokens
        if call.kind == "LIST":
            call.shown = tokens
        elif response.status in (200, 404):
            call.shown = {call.record: tokens.get(call.record)}
        return response

    def _answer(self, call, document):
        method, name = call.kind, call.record
        if method == "LIST":
            links = [f"{_JOBS}/{quote(name, safe='')}" for name in self.records]
            return _reply({"documentLinks": links})
        if method == "POST":
            return self._create(call, document["mcastLimit"])
        record = self.records.get(name)
        if not record:
            return _reply({}, 404)
        if method == "DELETE":
            self._before_write(call, None)
            del self.records[name]
        for step in document.get("jobSteps", ()):
            self._before_write(call, step)
            record["jobSteps"].pop(step, None)
        return _reply(record)

    def join(self, grant):
        """Takes an address as libfabric would."""
        self.records[grant.name]["jobSteps"].setdefault(grant.step, []).append(next(self._numbers))

    def _create(self, call, limit):
        name = call.record
        if name in self.records:
            return _reply(self.records[name]) if self._duplicate_is_ok else _reply({}, 409)
        if sum(record["mcastLimit"] for record in self.records.values()) + limit > self._room:
            return _reply({}, 507)
        self._before_write(call, None)
        self.records[name] = self._new(name, limit)
        self.after_post(call, self.records)
        return _reply(self.records[name])

    def _new(self, name, limit):
        token = f"token-{next(self._numbers)}"
        return {"jobID": name, "mcastLimit": limit, "sessionToken": token, "jobSteps": {}}


def _reply(document, status=200):
    return Response(status, json.dumps(document).encode())
