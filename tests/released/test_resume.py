"""`resume` with the released daemon, which does not check the fabric manager for it."""

from tests.released.daemons import start_daemon


def test_resume_goes_by_a_sweep_of_the_released_daemon(site, released_admin):
    daemon = start_daemon(site, released_admin)
    site.admin("pause", "--reason", "why", check=True)
    site.admin("resume", check=True)
    assert daemon.status()["pause"] is None
    site.admin("pause", "--reason", "why", check=True)
    site.sim.stop()
    for _ in "by a new sweep", "by the last":
        assert (site.admin("resume").returncode, daemon.status()["pause"]["reason"]) == (75, "why")
    site.admin("resume", "--force", check=True)
    assert daemon.status()["pause"] is None
