"""Turns the protocol's requests into calls of `Collectives`."""

import json
import os
import time
from collections.abc import Callable

from slingshot import __version__, wire
from slingshot.collectives import Collectives, Core
from slingshot.daemon.history import Event, History
from slingshot.errors import FabricError, ProtocolError, Refused, SlurmError
from slingshot.logs import Trouble, log, printable
from slingshot.metrics import Metrics
from slingshot.model import Grant
from slingshot.server import Deferred, refusal
from slingshot.wire import Message

_DEFAULT_WAIT_MS = 3000
_MAX_WAIT_SECONDS = 600
# Our reason is more use to the user than the client's own time-out would be.
_REPLY_MARGIN_SECONDS = 0.1
_OK = {"status": "ok"}


class Handler:
    """Called on the server's event loop, so it never waits."""

    def __init__(self, collectives: Collectives, core: Core | None, metrics: Metrics) -> None:
        self._collectives = collectives
        self._config = collectives.config
        self._core = core
        self._metrics = metrics
        self._history = History()
        if core:
            core.releases.on_sent = self._history.mark_released
        self._started = time.time()
        self._slurm_trouble = Trouble("asking Slurm about a step's job")
        self._operations: dict[str, Callable[[int, Message], Message | Deferred]] = {
            "grant": self._grant,
            "release": self._release,
            "end": self._end,
            "explain": self._explain,
            "status": self._status,
        }

    def __call__(self, uid: int, request: Message) -> Message | Deferred:
        try:
            if request.get("v") != wire.VERSION:
                reason = f"the daemon speaks protocol version {wire.VERSION} only; upgrade it"
                return refusal("unavailable", "version", reason)
            operation = self._operations.get(request.get("op", ""))
            if not operation:
                return refusal("unavailable", "version", "the daemon does not know this request")
            self._check_cluster(request)
            return operation(uid, request)
        except ProtocolError as error:
            return refusal("refused", "bad_request", str(error))
        except Refused as error:
            return _refusal_for(error)

    def _check_cluster(self, request: Message) -> None:
        ours, theirs = self._core and self._core.slurm.known_cluster, request.get("cluster")
        if ours and theirs and theirs.lower() != ours.name:
            reason = f"the daemon serves cluster {ours.name}, not {printable(theirs, 100)}"
            raise Refused("wrong_cluster", reason)

    def _is_admin(self, uid: int) -> bool:
        cluster = self._core and self._core.slurm.known_cluster
        return uid in (0, os.geteuid()) or bool(cluster and uid in cluster.admin_uids)

    def _grant(self, uid: int, request: Message) -> Message | Deferred:
        started = time.monotonic()
        job, nodes = wire.number(request, "job"), wire.number(request, "nodes")
        step, hint = request.get("step", ""), wire.number(request, "restart", 0)
        mode = "require" if request.get("mode") == "require" else "auto"

        def answered(reply: Message) -> None:
            outcome = reply.get("code") or reply["status"]
            detail = reply.get("name") or reply["reason"]
            event = Event(time.time(), step[:24], nodes, mode, outcome, detail)
            self._history.add(job, uid, event)
            self._metrics.grant(outcome, time.monotonic() - started)
            log.debug("step %d.%r of uid %d: %s: %s", job, event.step, uid, outcome, detail)

        def set_up() -> Message:
            try:
                if self._core and nodes >= self._config.hwcoll_num_nodes:
                    self._core.slurm.cluster()
                    self._check_cluster(request)
                grant = self._collectives.setup_step(
                    job, step, uid=uid, nodes=nodes, restart_hint=hint
                )
            except Refused as error:
                return _refusal_for(error)
            except FabricError as error:
                return refusal("unavailable", "fm_error", str(error))
            except SlurmError as error:
                self._slurm_trouble.report(error)
                return refusal("unavailable", "slurm_error", str(error))
            self._slurm_trouble.clear()
            return self._granted(grant)

        core = self._core
        if not core or self._config.why_disabled or nodes < self._config.hwcoll_num_nodes:
            reply = set_up()
        elif grant := core.grants.from_lease(job, step, uid, hint):
            core.releases.hurry(grant.name)
            reply = self._granted(grant)
        else:
            seconds = _time_to_answer(request)
            return Deferred(set_up, seconds, lambda: _too_late(core, job, seconds), answered)
        answered(reply)
        return reply

    def _granted(self, grant: Grant | None) -> Message:
        if not grant:
            reason = f"fewer than {self._config.hwcoll_num_nodes} nodes (hwcoll_num_nodes)"
            return {"status": "skipped", "reason": reason}
        reply = {
            "status": "granted",
            "name": grant.name,
            "token": grant.token,
            "url": grant.url,
            "addrs": str(grant.addrs),
            "min_nodes": str(grant.min_nodes),
        }
        return reply | {"cacert": grant.cacert} if grant.cacert else reply

    def _release(self, uid: int, request: Message) -> Message:
        name = request.get("name", "")
        if not 0 < len(name) <= 128:
            raise ProtocolError("a release needs the name that was granted")
        self._collectives.release_step(name, request.get("step", ""), uid=uid)
        return _OK

    def _end(self, uid: int, request: Message) -> Message:
        if not self._is_admin(uid):
            raise Refused("not_admin", "only root and SlurmUser may report a job's end")
        job, nodes = wire.number(request, "job"), wire.number(request, "nodes", 0)
        # Most jobs are small, and never had a record. One that shrank is left to the sweep.
        small = 0 < nodes < self._config.hwcoll_num_nodes
        if not small or (self._core and self._core.leases.get(job)):
            self._collectives.release_job(job)
        return _OK

    def _explain(self, uid: int, request: Message) -> Message:
        job = wire.number(request, "job")
        events = self._history.of(job, None if self._is_admin(uid) else uid)
        listed = [{"uid": asker, **event._asdict()} for asker, event in events]
        return self._with_document({**self._settings(), "events": listed})

    def _status(self, uid: int, request: Message) -> Message:
        document = self._settings()
        if self._core and self._is_admin(uid):
            document["leases"] = len(self._core.leases.jobs())
            document["queued_releases"] = len(self._core.releases)
            document["sweep"] = self._core.sweeper.health._asdict()
            error = self._core.grants.gate.error
            document["fm_error"] = error and str(error)
        return self._with_document(document)

    def _settings(self) -> dict[str, object]:
        cluster = self._core and self._core.slurm.known_cluster
        return {
            "version": __version__,
            "started": self._started,
            "now": time.time(),
            "cluster": cluster and cluster.name,
            "hwcoll_num_nodes": self._config.hwcoll_num_nodes,
            "hwcoll_addrs_per_job": self._config.hwcoll_addrs_per_job,
            "cleanup_period": self._config.cleanup_period,
            "disabled": self._config.why_disabled,
            "stock_plugin_active": bool(cluster and cluster.stock_plugin_active),
        }

    @staticmethod
    def _with_document(document: dict[str, object]) -> Message:
        return {**_OK, "json": json.dumps(document)}


def _refusal_for(error: Refused) -> Message:
    # Another daemon in the list could do better with these.
    status = "unavailable" if error.code in ("busy", "wrong_cluster") else "refused"
    return refusal(status, error.code, str(error))


def _time_to_answer(request: Message) -> float:
    seconds = min(wire.number(request, "wait_ms", _DEFAULT_WAIT_MS) / 1000, _MAX_WAIT_SECONDS)
    return seconds - min(_REPLY_MARGIN_SECONDS, seconds / 5)


def _too_late(core: Core, job: int, seconds: float) -> Message:
    slow = "the fabric manager" if core.grants.is_registering(job) else "Slurm"
    reason = f"{slow} did not answer within {seconds:.1f} s; a later step may have more luck"
    return refusal("unavailable", "too_slow", reason)
