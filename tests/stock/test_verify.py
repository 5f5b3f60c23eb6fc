"""`verify` in a trial, whichever of the two plugins serves its job."""

import json
import shutil

from tests.support import stock


def verify(site, *arguments):
    result = site.admin("verify", "--json", *arguments)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    document = json.loads(result.stdout)
    return document, {check["id"]: check for check in document["checks"]}


def test_verify_passes_on_both_sides_of_the_stock_plugins_threshold(make_stock_site):
    site = make_stock_site(collectives=True)
    parameters = stock.with_collectives(site.sim).replace("num_nodes=2", "num_nodes=3")
    site.cluster.restart_with(parameters.replace("addrs_per_job=4", "addrs_per_job=7"))
    site.cluster.plug()
    ca = shutil.copy(site.sim.settings()["fm_mtls_ca"], site.directory / "ca.pem")
    ca.chmod(0o644)
    daemon = site.start_daemon(task_cacert=ca)

    _, checks = verify(site, "--nodes=3", "--multicast")
    assert {id for id, check in checks.items() if check["status"] != "ok"} == {"trial"}
    assert "Slurm's own plugin served" in checks["trial"]["detail"]
    assert "min_nodes in plugstack.conf below 3" in checks["trial"]["remedy"]
    assert ("quota of 7" in checks["record"]["detail"], "reach" in checks) == (True, True)
    for method in "POST", "PATCH", "DELETE":
        assert f"FM {method}" not in daemon.log()

    document, checks = verify(site)
    assert {check["status"] for check in checks.values()} == {"ok"}
    assert "quota of 4" in checks["record"]["detail"]
    assert f"registered {document['record']}" in daemon.log()

    assert verify(site, "--all-nodes")[0]["fleet"]["sound"] == "n[1-4]"
    assert site.sim.jobs() == {}
