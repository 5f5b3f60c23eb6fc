"""Serves the daemon's metrics. No label names a job or a user, so the series are a fixed set."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.core import GaugeMetricFamily as Gauge

from slingshot import __version__
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Address
from slingshot.core.deletion import Why
from slingshot.core.service import Service
from slingshot.daemon import server
from slingshot.daemon.history import History
from slingshot.daemon.monitor.readiness import Readiness
from slingshot.daemon.monitor.series import HealthSeries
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


class Metrics:
    def __init__(self) -> None:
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

    def serve(
        self,
        address: Address,
        service: Service,
        reloader: Reloader,
        history: History,
        readiness: Readiness,
        auth: Authenticator,
    ) -> None:
        """Answers scrapes on a thread of its own, until the process ends."""
        try:
            listener = server.listen(address)
        except SlingshotError as error:
            raise SlingshotError(
                error.problem, remedy="set metrics_listen to a free address"
            ) from None
        service.events.subscribers.append(self.on_event)
        self._registry.register(_State(service, reloader, history))
        health = HealthSeries(service, readiness, auth, self._requests)
        self._registry.register(health)
        health.start()
        http = WebServer(listener, self._registry, service, readiness)
        SYSTEM.spawn(http.serve_forever, "metrics")
        log.info("serving metrics on %s", address)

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


class _State:
    """What is read at each scrape. None of it waits for Slurm or the fabric manager."""

    def __init__(self, service: Service, reloader: Reloader, history: History) -> None:
        self._service = service
        self._reloader = reloader
        self._history = history

    def collect(self) -> Iterator[Metric]:
        build = Gauge("slingshot_build_info", "The daemon's version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        for name, meaning, value in self._values():
            yield Gauge(f"slingshot_{name}", meaning, value)
        yield self._certificates()
        yield self._waiting()
        meaning = "Lines that were lost because the log could not be written."
        yield CounterMetricFamily("slingshot_log_lines_dropped", meaning, dropped_lines())
        error, lost, damaged, _ = self._history.health()
        yield Gauge(
            "slingshot_history_failing", "1 while history.db cannot be written.", bool(error)
        )
        meaning = "Events that will never be in history.db."
        yield CounterMetricFamily("slingshot_history_events_lost", meaning, lost)
        meaning = "Times that history.db was found damaged, and set aside."
        yield CounterMetricFamily("slingshot_history_files_damaged", meaning, damaged)

    def _values(self) -> Iterator[tuple[str, str, float]]:
        config = self._service.config
        yield "enabled", "1 unless slingshot.conf switches grants off.", not config.why_disabled
        pause = self._service.pause
        yield "paused", "1 from `slingshot-admin pause` until `resume`.", bool(pause)
        since = pause.since if pause else 0
        yield "paused_since_timestamp_seconds", "When the pause began, or 0.", since
        loaded, error, waiting = self._reloader.state
        yield "config_last_reload_successful", "0 if the latest reload was refused.", not error
        yield "config_loaded_timestamp_seconds", "When the settings in force were read.", loaded
        yield "config_keys_needing_restart", "Changed keys that are not in force.", len(waiting)
        if not config.fm_url:
            return
        if config.fm_mtls_cert:
            meaning = "1 while an earlier client certificate stands in for unusable files."
            yield "certificate_fallback", meaning, bool(self._service.certificate_error)
        _, queued_releases, health, _, strangers = self._service.health()
        yield "pool_addresses", "Multicast addresses of the whole fabric.", config.pool_size
        yield "records", "This cluster's records at the last sweep.", health.records
        yield "stranger_records", "Records of another cluster with this one's name.", strangers
        yield "addresses_reserved", "The sum of our records' quotas.", health.addresses_reserved
        yield "addresses_in_use", "Addresses that their steps held.", health.addresses_in_use
        yield "queued_releases", "Ended steps that are still to be released.", queued_releases
        yield "sweep_period_seconds", "The setting cleanup_period.", config.cleanup_period
        yield (
            "last_good_sweep_timestamp_seconds",
            "When a sweep last ended without error, or 0.",
            health.last_good or 0,
        )

    def _waiting(self) -> Gauge:
        gauge = Gauge("slingshot_waiting_steps", "Steps that wait for a grant.", labels=["cause"])
        counts = Counter(step.code for step in self._service.line.waiting())
        for cause in sorted(PASSING):
            gauge.add_metric([cause], counts[cause])
        return gauge

    def _certificates(self) -> Gauge:
        gauge = Gauge(
            "slingshot_certificate_expiry_timestamp_seconds",
            "When a certificate file runs out, or 0 if it cannot be read.",
            labels=["certificate"],
        )
        config = self._service.config
        for label, path in ("client", config.fm_mtls_cert), ("ca", config.fm_mtls_ca):
            if path:
                gauge.add_metric([label], _expiry(path))
        return gauge


def _expiry(path: Path) -> float:
    try:
        return certificates.expiry(path)
    except SlingshotError as error:
        log.debug("%s", error)
        return 0  # a missing series would silence the alert
