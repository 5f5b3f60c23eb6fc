"""Serves the daemon's metrics. No label names a job or a user, so the series are a fixed set."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from slingshot import __version__
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Address
from slingshot.core.deletion import Why
from slingshot.core.service import Service
from slingshot.daemon import server
from slingshot.daemon.history import History
from slingshot.daemon.monitor.readiness import Check, Readiness
from slingshot.daemon.monitor.repeat import repeat
from slingshot.daemon.monitor.silence import Silence
from slingshot.daemon.monitor.web import WebServer
from slingshot.daemon.reload import Reloader
from slingshot.errors import PASSING, Code, FmFault, SlingshotError
from slingshot.events import Event, FmFailed, Reclaimed, StepAnswered
from slingshot.fabric import certificates
from slingshot.logs import dropped_lines, log
from slingshot.protocol.auth import Authenticator

# Only a request that is not for a grant can end in the other codes.
OUTCOMES = "granted", "skipped", *(c for c in Code if c not in (Code.NOT_ADMIN, Code.VERSION))
DELETION_REASONS = Why.FINISHED, Why.ABSENT, Why.REQUEUED, Why.SUPERSEDED, Why.STUCK, Why.REASSIGNED
# From a grant out of a lease, up to and past srun's default timeout_ms.
_BUCKETS = 0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 10

# A name, its meaning, and its value or else a label with the value for each of its own.
_Series = tuple[str, str, float | tuple[str, Mapping[Any, float]]]


class Metrics:
    """A scrape reads what is known already, and waits for no check, Slurm or fabric manager."""

    def __init__(
        self,
        service: Service,
        reloader: Reloader,
        history: History,
        readiness: Readiness,
        auth: Authenticator,
    ) -> None:
        self._service, self._reloader, self._history = service, reloader, history
        self._readiness, self._auth = readiness, auth
        self._silence = Silence(service, self._requests, lambda: readiness.plugin.settings)
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._grants = self._counter(
            "grants", "Requests for a grant, by their answer.", "outcome", OUTCOMES
        )
        self._fm_errors = self._counter(
            "fm_errors", "Failed requests to the fabric manager.", "kind", tuple(FmFault)
        )
        self._deletions = self._counter(
            "deletions", "Records that this daemon deleted.", "reason", DELETION_REASONS
        )
        self._latency = prometheus.Histogram(
            "slingshot_grant_duration_seconds",
            "Time taken to answer a step that did not wait.",
            buckets=_BUCKETS,
            registry=self._registry,
        )

    def on_event(self, event: Event) -> None:
        match event:
            case StepAnswered(_, outcome, _, seconds, _, waited):
                self._grants.labels(outcome).inc()
                if not waited:  # the end of a wait takes no time, and would hide slow answers
                    self._latency.observe(seconds)
            case FmFailed(fault):
                self._fm_errors.labels(fault).inc()
            case Reclaimed(_, code, _, None):
                self._deletions.labels(code).inc()

    def serve(self, address: Address) -> None:
        """Answers scrapes on a thread of its own, until the process ends."""
        try:
            listener = server.listen(address)
        except SlingshotError as error:
            remedy = "set metrics_listen to a free address"
            raise SlingshotError(error.problem, remedy=remedy) from None
        self._service.events.subscribers.append(self.on_event)
        self._registry.register(self)
        if self._service.config.fm_url:
            repeat("the search for large steps", self._silence.check, self._silence.period)
        http = WebServer(listener, self._registry, self._service, self._readiness)
        SYSTEM.spawn(http.serve_forever, "metrics")
        log.info("serving metrics on %s", address)

    def collect(self) -> Iterator[Metric]:
        for name, meaning, value in *self._of_daemon(), *self._of_fabric():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            if isinstance(value, tuple):
                family = kind(f"slingshot_{name}", meaning, labels=[value[0]])
                for key, number in value[1].items():
                    family.add_metric([str(key)], number)
                yield family
            else:
                yield kind(f"slingshot_{name}", meaning, value)

    def _requests(self) -> float:
        return sum(sample.value for family in self._grants.collect() for sample in family.samples)

    def _counter(
        self, name: str, meaning: str, label: str, values: tuple[str, ...]
    ) -> prometheus.Counter:
        counter = prometheus.Counter(f"slingshot_{name}", meaning, [label], registry=self._registry)
        # rate() would miss the first event of a series that began at 1.
        for value in values:
            counter.labels(value)
        return counter

    def _of_daemon(self) -> Iterator[_Series]:
        service, config, pause = self._service, self._service.config, self._service.pause
        yield "build_info", "The daemon's version.", ("version", {__version__: 1})
        # Not `cluster`, which many sites add to every target.
        names = {service.cluster.name: 1} if service.cluster else {}
        yield "cluster_info", "The cluster that it serves.", ("slurm_cluster", names)
        yield "enabled", "1 unless slingshot.conf switches grants off.", not config.why_disabled
        yield "paused", "1 from `slingshot-admin pause` until `resume`.", bool(pause)
        since = pause.since if pause else 0
        yield "paused_since_timestamp_seconds", "When the pause began, or 0.", since
        problems = self._readiness.problems()
        yield "ready", "1 while /readyz answers 200.", not problems
        failing = {check: check in problems for check in Check}
        yield "check_failing", "1 for each reason of /readyz.", ("check", failing)
        loaded, error, waiting = self._reloader.state
        yield "config_last_reload_successful", "0 if the latest reload was refused.", not error
        yield "config_loaded_timestamp_seconds", "When the settings in force were read.", loaded
        yield "config_keys_needing_restart", "Changed keys that are not in force.", len(waiting)
        files = {"client": config.fm_mtls_cert, "ca": config.fm_mtls_ca}
        expiries = {label: _expiry(path) for label, path in files.items() if path}
        meaning = "When a certificate file runs out, or 0 if it cannot be read."
        yield "certificate_expiry_timestamp_seconds", meaning, ("certificate", expiries)
        counts = Counter(step.code for step in service.line.waiting())
        by_cause = {cause: counts[cause] for cause in sorted(PASSING)}
        yield "waiting_steps", "Steps that wait for a grant.", ("cause", by_cause)
        meaning = "Requests whose credential could not be verified."
        yield "credentials_rejected_total", meaning, self._auth.rejected
        meaning = "Lines that were lost because the log could not be written."
        yield "log_lines_dropped_total", meaning, dropped_lines()
        error, lost, damaged, _ = self._history.health()
        yield "history_failing", "1 while history.db cannot be written.", bool(error)
        yield "history_events_lost_total", "Events that will never be in history.db.", lost
        meaning = "Times that history.db was found damaged, and set aside."
        yield "history_files_damaged_total", meaning, damaged

    def _of_fabric(self) -> Iterator[_Series]:
        config, others = self._service.config, self._service.sweeper.others
        if not config.fm_url:
            return
        if config.fm_mtls_cert:
            meaning = "1 while an earlier client certificate stands in for unusable files."
            yield "certificate_fallback", meaning, bool(self._service.certificate_error)
        _, queued_releases, ours, _, strangers = self._service.health()
        yield "pool_addresses", "Multicast addresses of the whole fabric.", config.pool_size
        yield "records", "This cluster's records at the last sweep.", ours.records
        yield "stranger_records", "Records of another cluster with this one's name.", strangers
        yield "addresses_reserved", "The sum of our records' quotas.", ours.addresses_reserved
        yield "addresses_in_use", "Addresses that their steps held.", ours.addresses_in_use
        yield "queued_releases", "Ended steps that are still to be released.", queued_releases
        yield "sweep_period_seconds", "The setting cleanup_period.", config.cleanup_period
        meaning = "When a sweep last ended without error, or 0."
        yield "last_good_sweep_timestamp_seconds", meaning, ours.last_good or 0
        yield "fabric_records", "Records of all clusters.", ours.records + others.records
        reserved = ours.addresses_reserved + others.reserved
        yield "fabric_addresses_reserved", "The sum of all clusters' quotas.", reserved
        yield "fabric_records_unread", "Others' records that the sum leaves out.", others.unread
        meaning = "Users who have run a large step since any step last asked for collectives."
        yield "plugin_silent_users", meaning, self._silence.users


def _expiry(path: Path) -> float:
    try:
        return certificates.expiry(path)
    except SlingshotError as error:
        log.debug("%s", error)
        return 0  # a missing series would silence the alert
