"""Running an installed copy of the product, for the tests of pip, .deb and RPM packages."""

import shutil
import subprocess
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.network import outside_network
from tests.support.site import tasks_in

CHECKOUT = Path(__file__).parents[2]
# What a copy of the checkout leaves out.
CLUTTER = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")


def run(*argv, **options):
    command = [str(word) for word in argv]
    result = subprocess.run(command, capture_output=True, text=True, **{"cwd": "/", **options})
    assert result.returncode == 0, f"{command}:\n{result.stdout}\n{result.stderr}"
    return result.stdout


def run_online(*argv, **options):
    return run(*argv, preexec_fn=outside_network, **options)


def check_serve_and_cleanup(site, admin, plugin_dir, env, **settings):
    """`admin` is the words that start the installed slingshot-admin."""
    config = site.config(cleanup_period=86400, **settings)
    cluster = site.cluster
    line = cluster.plugstack.read_text()
    cluster.set_plugstack(line.replace(str(cluster.plugin_dir), str(plugin_dir)))
    site.sim.plant("prod-999998")
    job = site.allocate()
    daemon = Daemon(config, cluster.ports[0], env, cluster.munged, command=admin)
    site.daemons.append(daemon)
    daemon.start().wait_for_first_sweep()
    tokens = [task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(site.step(job).stdout)]
    assert tokens == [site.sim.jobs()[f"prod-{job}"]["sessionToken"]] * 2
    assert daemon.stop() == 0

    site.sim.plant("prod-999999")
    assert run(*admin, "--config", config, "cleanup", env=env).startswith("deleted prod-999999")
    assert list(site.sim.jobs()) == [f"prod-{job}"]
