"""Install, upgrade, a new Slurm and erase, from a repository in a local folder."""

import shutil

import pytest

from slingshot import __version__
from slingshot.slurm.versions import built_for
from tests.platforms.rpm.host import (
    DAEMON,
    NEXT_SLURM,
    PLUGIN,
    PYTHON,
    SLES_PYTHON,
    SLURM,
    Host,
    empty_rpm,
    prepare,
)
from tests.support.clean_tree import CleanTree
from tests.support.installed import run
from tests.support.packages import current_packages, released_packages
from tests.support.site import write_script

SERVICE = "slurm-slingshot.service"
IS_ACTIVE = f"--quiet is-active {SERVICE}"
LIB = "usr/lib/slurm-slingshot"
CURRENT = {DAEMON: f"{__version__}-1", PLUGIN: f"{__version__}+slurm{SLURM}-1"}


def ours(host):
    return {name: version for name, version in host.installed().items() if name in CURRENT}


@pytest.fixture(scope="module")
def rpms():
    return list(current_packages("rpm").iterdir())


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    tree = CleanTree(tmp_path_factory.mktemp("template"))
    prepare(tree)
    yield tree
    shutil.rmtree(tree.root)


@pytest.fixture(scope="module")
def systems(tmp_path_factory, rpms):
    """What each distribution offers. SLES splits Python, and keeps sqlite3 out of the base."""
    folder = tmp_path_factory.mktemp("systems")
    needs = run("rpm", "-qp", "--requires", *rpms, *released_packages("rpm").iterdir())
    libraries = {need for need in needs.splitlines() if need.startswith(("lib", "ld-", "rtld"))}
    both = [
        empty_rpm(folder, "base", "1", *(f"Provides: {need}" for need in {"/bin/sh", *libraries})),
        empty_rpm(folder, "slurm", f"{SLURM}.1"),
    ]
    python = f"Provides: /usr/bin/{PYTHON}"
    return {
        "dnf": [*both, empty_rpm(folder, PYTHON, "1", python)],
        "zypper": [
            *both,
            empty_rpm(folder, f"{SLES_PYTHON}-base", "1", python),
            empty_rpm(folder, SLES_PYTHON, "1", f"Requires: {SLES_PYTHON}-base"),
        ],
    }


@pytest.fixture(params=["dnf", "zypper"])
def host(request, template, systems, tmp_path):
    host = Host(template, tmp_path / "root", request.param)
    host.offer(*systems[request.param])
    yield host
    shutil.rmtree(host.root)


def install(host, *rpms):
    host.offer(*rpms)
    host.manage("install", "slurm", DAEMON, PLUGIN)


def start_daemon(host, settings):
    (host.root / "etc/slurm/slingshot.conf").write_text(settings)
    (host.root / "run/active").touch()
    host.systemctl_calls()


def test_installing_brings_a_whole_python_and_starts_nothing(host, rpms):
    host.offer(*rpms)
    host.manage("install", PLUGIN)
    assert set(host.installed()) == {"base", PLUGIN}
    assert host.systemctl_calls() == []
    assert "usage:" in host.run(f"/{LIB}/slingshot-notify", "--help")

    host.manage("install", DAEMON)
    python = {PYTHON} if host.manager == "dnf" else {SLES_PYTHON, f"{SLES_PYTHON}-base"}
    assert set(host.installed()) == {"base", PLUGIN, DAEMON, *python}
    assert host.systemctl_calls() == ["daemon-reload", IS_ACTIVE]
    assert __version__ in host.run("slingshot-admin", "--version")
    assert "example" in host.run("slingshot-admin", "serve", "--help")
    assert host.run("rpm", "--verify", DAEMON, PLUGIN) == ""
    assert not list(host.root.glob("etc/**/*slingshot*"))


@pytest.mark.parametrize("revision", [1, 2])
def test_the_released_packages_upgrade_and_a_running_daemon_restarts(host, rpms, revision):
    options = [f"--revision={revision}"] if revision > 1 else []
    install(host, *released_packages("rpm", *options).iterdir())
    assert ours(host) == {DAEMON: f"0.2.0-{revision}", PLUGIN: f"0.2.0-{revision}.slurm{SLURM}"}
    start_daemon(host, "hwcoll_num_nodes=8\n")

    host.offer(*rpms)
    host.manage("update")
    assert ours(host) == CURRENT
    assert (SLES_PYTHON in host.installed()) == (host.manager == "zypper")
    reloads = ["daemon-reload"] * 2
    assert host.systemctl_calls() == [*reloads, IS_ACTIVE, f"try-restart {SERVICE}"]
    assert __version__ in host.run("slingshot-admin", "--version")
    owned = host.run("rpm", "--query", "--list", DAEMON, PLUGIN).splitlines()
    assert set(host.run("find", f"/{LIB}").splitlines()) <= set(owned)


def test_an_upgrade_leaves_the_daemon_running_if_the_next_could_not_start(host, rpms):
    install(host, *released_packages("rpm").iterdir())
    start_daemon(host, "fm_ulr=x\n")
    host.offer(*rpms)
    assert "The old daemon still runs" in host.manage("update")
    assert ours(host) == CURRENT
    assert host.systemctl_calls() == ["daemon-reload", "daemon-reload", IS_ACTIVE]


def make_controller(host):
    write_script(host.root / "usr/sbin/slurmctld", "#!/bin/sh\n")
    (host.root / "etc/slurm/slurm.conf").write_text(f"EpilogSlurmctld=/{LIB}/slingshot-notify\n")


@pytest.mark.parametrize("is_released", [False, True], ids=["current", "released"])
def test_a_newer_slurm_waits_for_its_plugin_and_comes_with_it(
    host, revised, for_next_slurm, tmp_path, is_released
):
    before = released_packages("rpm", "--revision=2") if is_released else revised
    host.offer(*before.glob(f"{PLUGIN}-*.rpm"))
    host.manage("install", "slurm", PLUGIN)
    make_controller(host)
    held = host.installed()

    host.offer(empty_rpm(tmp_path, "slurm", f"{NEXT_SLURM}.0"))
    said = host.manage("update")
    assert host.installed() == held, said

    host.offer(*for_next_slurm.glob("*.rpm"))
    host.manage("update")
    moved = {"slurm": f"{NEXT_SLURM}.0-1", PLUGIN: f"{__version__}+slurm{NEXT_SLURM}-1"}
    assert host.installed() == held | moved
    assert built_for(host.root / LIB / "spank_slingshot.so") == NEXT_SLURM


def test_erasing_stops_the_daemon_and_spares_what_a_controller_needs(host, rpms):
    install(host, *rpms)
    make_controller(host)
    start_daemon(host, "hwcoll_num_nodes=8\n")

    refusal = host.manage("remove", PLUGIN, succeeds=False)
    assert "slurmctld may not start without this package" in refusal
    assert "/etc/slurm/slurm.conf" in refusal
    assert ours(host) == CURRENT
    assert host.run("rpm", "--verify", PLUGIN) == ""

    # A compute node has the same slurm.conf, but runs no epilog of slurmctld's.
    (host.root / "usr/sbin/slurmctld").unlink()
    host.manage("remove", DAEMON, PLUGIN)
    assert ours(host) == {}
    stop = f"disable --now slurm-slingshot.socket {SERVICE}"
    assert host.systemctl_calls() == [stop, "daemon-reload"]
    assert not list(host.root.glob("usr/**/*slingshot*"))
    assert (host.root / "etc/slurm/slingshot.conf").exists()
