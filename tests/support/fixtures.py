"""The fixtures of all tests. Under pytest-xdist each worker has its own session fixtures."""

import shutil
import subprocess
import sysconfig
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import slingshot
from slingshot.sim import Pki, Simulator
from tests.support.accounting import AccountingCluster
from tests.support.fake_sackd import FakeSackd
from tests.support.rig import Rig
from tests.support.site import PluggedCluster, Site, write_script


@pytest.fixture(scope="session")
def session_rig():
    with Rig() as rig:
        yield rig


@pytest.fixture(scope="session")
def make_public_dir(session_rig):
    """Makes folders that, unlike tmp_path, every user can enter and that have room for sockets."""
    return session_rig.folder


@pytest.fixture
def public_dir(make_public_dir):
    return make_public_dir()


@pytest.fixture
def small_disk(public_dir):
    (disk := public_dir / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(scope="session")
def munged(session_rig):
    return session_rig.munged


@pytest.fixture
def fake_sackd(public_dir, monkeypatch):
    with FakeSackd(public_dir / "sack.socket") as sackd:
        monkeypatch.setenv("SLURM_SACK_SOCKET", sackd.path)
        yield sackd


@pytest.fixture(scope="session")
def plugin_dir(session_rig):
    return session_rig.plugin_dir


@pytest.fixture(scope="session")
def shared_cluster(session_rig, munged, stepmgr):
    return session_rig.cluster(stepmgr=stepmgr).issue_ids()


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture
def make_sim(tmp_path_factory, pki):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Simulator(tmp_path_factory.mktemp("fm"), **{"pki": pki, **options})
        )


@pytest.fixture
def site(shared_cluster, public_dir, pki):
    with closing(Site(shared_cluster, public_dir, pki)) as site:
        yield site


@pytest.fixture(scope="session")
def accounting_cluster(session_rig, munged, stepmgr):
    return session_rig.cluster(kind=AccountingCluster, stepmgr=stepmgr)


@pytest.fixture
def accounting_site(accounting_cluster, public_dir, pki):
    """Like `site`, with slurmdbd, accounts, QOS and more partitions."""
    with closing(Site(accounting_cluster, public_dir, pki)) as site:
        yield site


@pytest.fixture
def make_site(make_public_dir, munged, plugin_dir, pki, stepmgr):
    """Makes a site with a cluster of its own, for a test that needs another slurm.conf."""
    with ExitStack() as stack:

        def make(kind=PluggedCluster, **options):
            options = {"stepmgr": stepmgr, **options}
            cluster = kind(make_public_dir(), munged, plugin_dir, **options)
            site = Site(stack.enter_context(cluster), make_public_dir(), pki)
            return stack.enter_context(closing(site))

        yield make


@pytest.fixture(scope="session")
def public_admin(make_public_dir):
    """A `slingshot-admin` that every user can run, even if the checkout is in a private folder."""
    home = make_public_dir()
    packages = Path(sysconfig.get_path("platlib"))
    tools = "*mypy*", "pip*", "ruff*", "hypothesis*", "*pytest*", "*.pth"
    plotting = "matplotlib*", "numpy*", "PIL", "pillow*", "fontTools", "contourpy", "kiwisolver"
    skip = shutil.ignore_patterns(*tools, *plotting)
    shutil.copytree(packages, home / "lib", ignore=skip)
    shutil.copytree(Path(slingshot.__file__).parent, home / "lib/slingshot", dirs_exist_ok=True)
    for path in home.rglob("*"):
        path.chmod(0o755)
    python = Path(sysconfig.get_config_var("BINDIR"), f"python{sysconfig.get_python_version()}")
    start = f"import sys; sys.path.insert(0, '{home}/lib'); from slingshot.cli.main import main"
    return write_script(home / "slingshot-admin", f"#!{python} -IS\n{start}\nsys.exit(main())\n")
