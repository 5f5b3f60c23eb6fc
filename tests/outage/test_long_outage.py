"""An unplanned outage in real time, with default settings throughout. It takes four minutes."""

import shutil
from pathlib import Path

from tests.support.site import PluggedCluster, tasks_in
from tests.support.waiting import wait_for

OUTAGE_SECONDS = 180  # longer than a step's credential lasts


class LicensedCluster(PluggedCluster):
    defaults = PluggedCluster.defaults | {"timeout_ms": None}

    def __init__(self, directory, munged, *rest, **options):
        shutil.copy(Path(__file__).parents[2] / "slurm-conf/job_submit.lua", directory)
        (directory / "slingshot.conf").write_text("hwcoll_num_nodes=2 hwcoll_addrs_per_job=4")
        conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll:2", f"AuthInfo=socket={munged.socket}"]
        super().__init__(directory, munged, *rest, extra_conf=conf, **options)


def test_twelve_licensed_jobs_all_complete(make_site):
    site = make_site(LicensedCluster)
    site.start_sim(pool=8)
    daemon = site.start_daemon(pool_size=8)
    site.sim.stop()

    def submit(count):
        script = f"srun {site.join} {site.show_env}"
        return [site.submit(script, "-N2", "--hwcoll=require") for _ in range(count)]

    def reservations():
        return site.run("scontrol", "show", "reservations").stdout

    def longest_wait():
        return max((one["seconds"] for one in daemon.status()["waiting"]), default=0)

    (quitter,), jobs = submit(1), submit(12)
    wait_for(lambda: "slingshot-outage" in reservations(), "the licences to be held", 120)
    site.run("scancel", quitter)  # its licence must not start another job
    site.finish(site.submit("true", "-N2"))
    wait_for(lambda: longest_wait() > OUTAGE_SECONDS, "the outage to last", 2 * OUTAGE_SECONDS)
    assert [site.state(job) for job in jobs] == ["RUNNING"] + ["PENDING"] * 11

    site.sim.start()
    for job in jobs:
        records = [task["FI_CXI_COLL_JOB_ID"] for task in tasks_in(site.finish(job))]
        assert records == [f"prod-{job}"] * 2
    assert site.output(jobs[0]).count("waiting up to") == 1
    assert "slingshot-outage" not in reservations()
    site.wait_until_tidy()
