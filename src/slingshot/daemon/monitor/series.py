"""The metrics on readiness, authentication, the whole fabric and a silent plugin."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.core import GaugeMetricFamily as Gauge

from slingshot.core.service import Service
from slingshot.daemon.monitor.readiness import Check, Readiness
from slingshot.daemon.monitor.repeat import repeat
from slingshot.daemon.monitor.silence import Silence
from slingshot.protocol.auth import Authenticator


class HealthSeries:
    """A scrape reads what the checks last found, and never waits for one."""

    def __init__(
        self,
        service: Service,
        readiness: Readiness,
        auth: Authenticator,
        requests: Callable[[], float],
    ) -> None:
        self._service = service
        self._readiness = readiness
        self._auth = auth
        self._silence = Silence(service, requests, lambda: readiness.plugin.settings)

    def start(self) -> None:
        if self._service.config.fm_url:
            repeat("the search for large steps", self._silence.check, self._silence.period)

    def collect(self) -> Iterator[Metric]:
        problems = self._readiness.problems()
        yield Gauge("slingshot_ready", "1 while /readyz answers 200.", not problems)
        failing = {str(check): check in problems for check in Check}
        yield _by("check", failing, "slingshot_check_failing", "1 for each reason of /readyz.")
        meaning = "Requests whose credential could not be verified."
        yield CounterMetricFamily("slingshot_credentials_rejected", meaning, self._auth.rejected)
        # Not `cluster`, which many sites add to every target.
        cluster = self._service.cluster
        names = {cluster.name: True} if cluster else {}
        yield _by("slurm_cluster", names, "slingshot_cluster_info", "The cluster that it serves.")
        if self._service.config.fm_url:
            for name, meaning, value in self._values():
                yield Gauge(f"slingshot_{name}", meaning, value)

    def _values(self) -> Iterator[tuple[str, str, float]]:
        ours, others = self._service.sweeper.health, self._service.sweeper.others
        yield "fabric_records", "Records of all clusters.", ours.records + others.records
        reserved = ours.addresses_reserved + others.reserved
        yield "fabric_addresses_reserved", "The sum of all clusters' quotas.", reserved
        yield "fabric_records_unread", "Others' records that the sum leaves out.", others.unread
        meaning = "Users who have run a large step since any step last asked for collectives."
        yield "plugin_silent_users", meaning, self._silence.users


def _by(label: str, values: Mapping[str, bool], name: str, meaning: str) -> Gauge:
    gauge = Gauge(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
