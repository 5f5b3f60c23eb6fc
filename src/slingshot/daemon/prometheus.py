"""Serves the daemon's metrics. No label names a job or a user, so the series are a fixed set."""

import socket
import threading
from collections.abc import Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily as Gauge

from slingshot import __version__, certificates, server
from slingshot.collectives import Core
from slingshot.config import Address, Config
from slingshot.errors import SlingshotError
from slingshot.logs import log
from slingshot.metrics import Metrics

OUTCOMES = (
    *("granted", "skipped", "pool_full", "licensed_only", "impossible", "disabled"),
    *("stock_plugin", "not_owner", "not_running", "bad_request", "wrong_cluster"),
    *("fm_error", "slurm_error", "too_slow", "busy", "internal"),
)
DELETION_REASONS = "finished", "absent", "requeued", "superseded", "stuck"
# Each kind, with the beginnings of the causes that belong to it. The first match counts.
FM_ERROR_KINDS = {
    "timeout": ("timed_out", "http_408"),
    "network": ("name_not_found", "refused", "unreachable", "dropped"),
    "tls": ("server_cert", "client_cert", "ca_unusable", "handshake", "closed_after_handshake"),
    "auth": ("credentials", "login", "http_401", "http_403"),
    "pool_full": ("http_507",),
    "conflict": ("http_409",),
    "http": ("http_",),
    "bad_reply": ("bad_", "no_token", "too_large"),
    "other": ("",),
}
# From a grant out of a lease, up to and past srun's default timeout_ms.
_BUCKETS = 0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 10

# Scrapers share the daemon's descriptors with srun, and must not use them up.
MAX_SCRAPES = 32
_SCRAPE_SECONDS = 5


class PrometheusMetrics(Metrics):
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._grants = self._counter(
            "grants", "Requests for a grant, by their answer.", "outcome", OUTCOMES
        )
        self._fm_errors = self._counter(
            "fm_errors", "Failed requests to the fabric manager.", "kind", tuple(FM_ERROR_KINDS)
        )
        self._deletions = self._counter(
            "deletions", "Records that this daemon deleted.", "reason", DELETION_REASONS
        )
        self._latency = prometheus.Histogram(
            "slingshot_grant_duration_seconds",
            "Time taken to answer a request for a grant.",
            buckets=_BUCKETS,
            registry=self._registry,
        )

    def grant(self, outcome: str, seconds: float) -> None:
        self._grants.labels(outcome).inc()
        self._latency.observe(seconds)

    def fm_error(self, cause: str) -> None:
        kind = next(kind for kind, causes in FM_ERROR_KINDS.items() if cause.startswith(causes))
        self._fm_errors.labels(kind).inc()

    def deleted(self, reason: str) -> None:
        self._deletions.labels(reason).inc()

    def serve(self, address: Address, config: Config, core: Core | None) -> None:
        """Answers scrapes on a thread of its own, until the process ends."""
        try:
            listener = server.listen(address)
        except SlingshotError as error:
            cause = str(error).rpartition("; ")[0]
            raise SlingshotError(f"{cause}; set metrics_listen to a free address") from None
        self._registry.register(_State(config, core))
        http = _HttpServer(listener, self._registry)
        threading.Thread(target=http.serve_forever, name="metrics", daemon=True).start()
        log.info("serving metrics on %s", address)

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

    def __init__(self, config: Config, core: Core | None) -> None:
        self._config = config
        self._core = core

    def collect(self) -> Iterator[Gauge]:
        build = Gauge("slingshot_build_info", "The daemon's version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        for name, meaning, value in self._values():
            yield Gauge(f"slingshot_{name}", meaning, value)
        yield self._certificates()

    def _values(self) -> Iterator[tuple[str, str, float]]:
        config, core = self._config, self._core
        yield "enabled", "1 unless slingshot.conf switches grants off.", not config.why_disabled
        if not core:
            return
        health = core.sweeper.health
        yield "pool_addresses", "Multicast addresses of the whole fabric.", config.pool_size
        yield "records", "This cluster's records at the last sweep.", health.records
        yield "addresses_reserved", "The sum of those records' quotas.", health.addresses_reserved
        yield "addresses_in_use", "Addresses that their steps held.", health.addresses_in_use
        yield "queued_releases", "Ended steps that are still to be released.", len(core.releases)
        yield "sweep_period_seconds", "The setting cleanup_period.", config.cleanup_period
        yield (
            "last_good_sweep_timestamp_seconds",
            "When a sweep last ended without error, or 0.",
            health.last_good or 0,
        )

    def _certificates(self) -> Gauge:
        gauge = Gauge(
            "slingshot_certificate_expiry_timestamp_seconds",
            "When a certificate file runs out, or 0 if it cannot be read.",
            labels=["certificate"],
        )
        for label, path in ("client", self._config.fm_mtls_cert), ("ca", self._config.fm_mtls_ca):
            if path:
                gauge.add_metric([label], _expiry(path))
        return gauge


def _expiry(path: Path) -> float:
    try:
        return certificates.expiry(path)
    except SlingshotError as error:
        log.debug("%s", error)
        return 0  # a missing series would silence the alert


class _HttpServer(ThreadingHTTPServer):
    """prometheus_client's own server keeps any number of idle connections for ever."""

    def __init__(self, listener: socket.socket, scraped: prometheus.CollectorRegistry) -> None:
        class Handler(prometheus.MetricsHandler):
            registry = scraped
            timeout = _SCRAPE_SECONDS

        super().__init__(listener.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._places = threading.Semaphore(MAX_SCRAPES)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the scraper gave up
        finally:
            self._places.release()
