"""Installed by pip outside the checkout, the commands work."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from slingshot.demo.network import outside_network
from tests.support.daemon import Daemon
from tests.support.site import tasks_in

CHECKOUT = Path(__file__).parents[1]

# Downloads and compilers set the pace.
pytestmark = pytest.mark.timeout(900)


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


def check_pip_install(site, requirement, venv):
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    run_online(*pip, "install", "--no-compile", requirement)
    admin, env = [venv / "bin/slingshot-admin"], site.cluster.env
    run(*admin, "build-plugin", site.directory / "plugin", env=env)
    check_serve_and_cleanup(site, admin, site.directory / "plugin", env)

    (samples,) = venv.glob("lib/*/site-packages/slingshot/_data/slurm-conf")
    assert (samples / "slingshot.conf").resolve().is_relative_to(venv)


def test_a_wheel_built_from_the_sdist_works(site, tmp_path):
    source = tmp_path / "source"
    clutter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=clutter)
    # Without --wheel, this builds the wheel from the sdist.
    run_online(sys.executable, "-m", "build", "--outdir", tmp_path, source)
    shutil.rmtree(source)

    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"packaging/build.py", "docs/install.md", "slurm-conf/slingshot.conf"} <= names
    assert not [name for name in names if name.startswith("tests") or name.endswith(".so")]
    check_pip_install(site, next(tmp_path.glob("*.whl")), tmp_path / "venv")


def test_the_committed_head_works_from_a_git_url(site, tmp_path):
    check_pip_install(site, f"git+{CHECKOUT.as_uri()}", tmp_path / "venv")
