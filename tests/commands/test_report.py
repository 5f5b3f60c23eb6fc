"""`report` on real Slurm, with two daemons."""

import json

from tests.support.users import USER


def test_jobs_of_both_daemons_count_once_from_any_host(site):
    first, second = site.start_daemon(), site.start_daemon()
    job = site.allocate("-N2", user=USER)

    def step(job, daemon):
        site.cluster.plug(server=str(daemon.address))
        site.run("srun", f"--jobid={job}", "--overlap", "-N2", "true", user=USER)

    step(job, first)
    step(job, second)
    site.sim.pool = 4
    step(site.allocate("-N2", user=USER), second)
    site.cluster.plug(daemons=2)

    def report(**env):
        return json.loads(site.admin("report", "--json", "--by=user", env=env).stdout)

    beside_first = {"STATE_DIRECTORY": str(first.state_dir)}
    for found in report(), report(**beside_first):
        assert [found["jobs"][key] for key in ("asked", "granted", "refused")] == [2, 1, 1]
        assert found["refusals"] == {"pool_full": 1}
        (cause,) = found["causes"]
        assert (cause["limit"], cause["failed"], cause["ran_without"]) == ("pool", 0, 1)
        assert found["node_hours"]["jobs_left_out"] == 0
        assert (found["cluster"], found["coverage"]["gaps"]) == (site.cluster.name, [])
        assert found["pool"]["peak_reserved"] == 4
        assert [group["name"] for group in found["groups"]] == [USER]
        assert (len(found["histories"]), found["problems"]) == (2, [])

    second.stop()
    partial = report(**beside_first)
    assert partial["jobs"]["asked"] == 1
    assert str(second.address) in partial["problems"][0]
    assert "Warning: A history may be missing" in site.admin("report", env=beside_first).stdout
    first.stop()
    assert report(**beside_first)["jobs"]["granted"] == 1
    nothing = site.admin("report")
    assert nothing.returncode == 1
    assert "no answer from the daemon" in nothing.stderr
