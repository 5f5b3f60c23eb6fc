"""The dashboard's queries and the alert rules, on a real Prometheus that scrapes the daemon."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from slingshot.sandbox.network import free_port
from tests.support.metrics import get
from tests.support.waiting import wait_for

SAMPLES = Path(__file__).parents[2] / "slurm-conf"
DASHBOARD = json.loads((SAMPLES / "slingshot-dashboard.json").read_text())


@contextmanager
def prometheus(folder, target):
    """Gives a function that calls its API."""
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(SAMPLES / "slingshot-alerts.yml")],
        "scrape_configs": [{"job_name": "slingshot", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    port = free_port()
    command = "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"

    def api(route, **arguments):
        status, text = get(port, f"/api/v1/{route}?{urlencode(arguments)}")
        assert status == 200, (arguments, text)
        return json.loads(text)["data"]

    def is_ready():
        with suppress(ConnectionError):
            return get(port, "/-/ready")[0] == 200

    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as run:
        try:
            wait_for(is_ready, "Prometheus to start", 60)
            yield api
        finally:
            run.kill()


def test_every_query_shows_what_happened(site, tmp_path):
    target = f"127.0.0.1:{free_port()}"
    site.start_daemon(metrics_listen=target, cleanup_period=0.5)
    site.sim.plant("alps-1", 4000)
    variables = {"__rate_interval": "10m"}

    def expand(text):
        return re.sub(r"\$(\w+)", lambda name: variables[name[1]], text)

    def query(expression):
        return api("query", query=expand(expression))["result"]

    def shown():
        """By panel and legend, as Grafana would label them."""
        return {
            (
                panel["title"],
                one["legendFormat"].replace("{{", "{").replace("}}", "}").format(**row["metric"]),
            ): float(row["value"][1])
            for panel in DASHBOARD["panels"]
            for one in panel["targets"]
            for row in query(one["expr"])
        }

    with prometheus(tmp_path, target) as api:
        wait_for(lambda: query("slingshot_cluster_info"), "the first scrape", 60)
        for variable in DASHBOARD["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            (variables[variable["name"]],) = api(
                f"label/{label}/values", **{"match[]": expand(series)}
            )
        assert (variables["cluster"], variables["instance"]) == (site.cluster.name, target)

        job = site.allocate()
        site.sim.add_fault("status", method="POST", status=507, times=2)
        site.step(job)
        site.start_holding_step(job)
        site.sim.plant(f"{site.cluster.name}-999999")
        exact = {
            ("Daemons ready", "Daemons ready"): 1,
            ("Paused", "Paused"): 0,
            ("Fabric reserved", "Fabric reserved"): 4004 / 4086,
            ("Silent users", "Silent users"): 0,
            ("Multicast addresses", "pool"): 4086,
            ("Multicast addresses", "reserved, all clusters"): 4004,
            ("Multicast addresses", "reserved, this cluster"): 4,
            ("Multicast addresses", "in use, this cluster"): 1,
            ("Errors a minute", "credentials rejected"): 0,
            ("Daemons failing each check", "auth"): 0,
            ("Records", "all clusters"): 2,
            ("Records", "this cluster"): 1,
            ("Records", "others, not read"): 0,
            ("Queued releases", target): 0,
            ("Waiting steps, by cause", "pool_full"): 0,
        }
        positive = {
            ("Last good sweep", "Last good sweep"),
            ("Certificate days left", "Certificate days left"),
            ("Requests a minute, by answer", "granted"),
            ("Requests a minute, by answer", "pool_full"),
            ("Time to answer a step", "median"),
            ("Time to answer a step", "99th percentile"),
            ("Errors a minute", "fabric manager: pool_full"),
            ("Records deleted a minute, by reason", "absent"),
        }

        def is_all_shown():
            values = shown()
            print(values)
            return exact.items() <= values.items() and all(values.get(k, 0) > 0 for k in positive)

        wait_for(is_all_shown, "the panels to show the job", 60)
        queries = [one["expr"] for panel in DASHBOARD["panels"] for one in panel["targets"]]
        for expression in queries:  # a scrape that times out hides its series for a moment
            wait_for(partial(query, expression), f"{expression} to give a result")

        def raised():
            return {alert["labels"]["alertname"] for alert in api("alerts")["alerts"]}

        wait_for(lambda: {"SlingshotFabricNearlyFull", "SlingshotPoolFull"} <= raised(), "alerts")
        assert {rule["health"] for rule in api("rules")["groups"][0]["rules"]} == {"ok"}
        site.daemons[0].kill()
        wait_for(lambda: shown().get(("Daemons ready",) * 2) == 0, "the daemon's loss to show")


def test_panels_fit_the_grid_and_use_the_chosen_data_source():
    cells = []
    for panel in DASHBOARD["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += [(x + i, y + j) for i in range(width) for j in range(height)]
        assert panel["datasource"]["uid"] == "${datasource}"
    assert len(cells) == len(set(cells)) == 24 * (max(y for _, y in cells) + 1)
