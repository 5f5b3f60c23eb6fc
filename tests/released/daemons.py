"""Runs either release's daemon and commands at a site."""

import json

from tests.support.daemon import ADMIN, Daemon
from tests.support.waiting import wait_for


def start_daemon(site, command):
    """It sweeps only at its start, so whatever is freed later was freed on request.

    A site's daemons all get one state_dir, as after an upgrade.
    """
    cluster = site.cluster
    config = site.config(cleanup_period=3600)
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged, command)
    site.daemons.append(daemon)
    daemon.start().wait_for_first_sweep()
    return daemon


def run_admin(site, command, *arguments, **options):
    return site.run(*command, "--config", site.directory / "slingshot.conf", *arguments, **options)


def json_of(site, command, *arguments):
    return json.loads(run_admin(site, command, *arguments, "--json").stdout)


def wait_for_deletion(site, job):
    def deleted():
        return json_of(site, ADMIN, "explain", job)["runs"][-1]["deletion"]

    wait_for(deleted, f"the history to show that job {job}'s record was deleted")
