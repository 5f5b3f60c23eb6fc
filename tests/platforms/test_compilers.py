"""Our C under SLES 15's gcc 7 and RHEL 8's gcc 8, against glibc 2.28: see `make test-compilers`."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from slingshot.admin.install.build import build_plugin
from slingshot.admin.install.launcher import compile_launcher
from slingshot.slurm.versions import switch_built_for
from tests.c.fake_daemon import GRANT, FakeDaemon
from tests.c.toolchain import HERE
from tests.support.builds import install_package_alone
from tests.support.cluster import PluggedCluster
from tests.support.conda import conda_prefix
from tests.support.daemon import Daemon
from tests.support.installed import run
from tests.support.site import Site
from tests.support.sources import debian_source
from tests.support.waiting import wait_for

GLIBC = 2, 28
TARGET = "x86_64-conda-linux-gnu"


@pytest.fixture(scope="module", params=["7", "8"])
def gcc(request):
    return request.param


@pytest.fixture(scope="module")
def toolchain(gcc, make_public_dir):
    """The variables that make a build use it."""
    prefix = conda_prefix(f"gcc_impl_linux-64={gcc}", "sysroot_linux-64={}.{}".format(*GLIBC))
    libcurl = conda_prefix("libcurl=7.61.1")  # RHEL 8's
    # These are all that it may see of the machine's headers. Debian keeps a part of Python's apart.
    headers = make_public_dir()
    for name in (
        "slurm",
        f"{sysconfig.get_config_var('MULTIARCH')}/python{sysconfig.get_python_version()}",
    ):
        (headers / name).parent.mkdir(exist_ok=True)
        (headers / name).symlink_to(Path("/usr/include", name))
    return {
        "CC": f"{prefix}/bin/{TARGET}-gcc",
        "AR": f"{prefix}/bin/{TARGET}-ar",
        "CFLAGS": f"-O2 -Werror -I{headers} -I{libcurl}/include",
        # setuptools names the machine's folder of libraries, so the old glibc's must come first.
        "LDFLAGS": f"-L{prefix}/{TARGET}/sysroot/usr/lib64 -L{libcurl}/lib",
    }


@pytest.fixture(scope="module")
def built(toolchain, make_public_dir):
    """A folder with the Python package, the launcher, and what `build-plugin` writes."""
    folder = make_public_dir()
    install_package_alone(folder, **toolchain)
    with pytest.MonkeyPatch.context() as patch:
        use(toolchain, patch)
        build_plugin(folder)
        (folder / "slingshot-admin").write_bytes(
            compile_launcher(sys.executable, "-I", str(folder))
        )
    (folder / "slingshot-admin").chmod(0o755)
    return folder


def use(toolchain, monkeypatch):
    for name, value in toolchain.items():
        monkeypatch.setenv(name, value)


def check_origin(file, gcc):
    compilers = re.findall(r"GCC: (.*)", run("readelf", "--string-dump=.comment", file))
    # The C library's start files bear the mark of the Red Hat compiler that built them.
    (compiler,) = {mark for mark in compilers if "Red Hat" not in mark}
    assert re.search(rf" {gcc}\.\d+\.\d+$", compiler)
    needed = re.findall(r"GLIBC_(\d+)\.(\d+)", run("readelf", "--version-info", file))
    newest = max((int(major), int(minor)) for major, minor in needed)
    print(f"{file.name}: gcc {compiler.split()[-1]}, needs glibc {newest[0]}.{newest[1]}")
    assert newest <= GLIBC


@pytest.mark.parametrize(
    "name", ["slingshot/_native*.so", "spank_slingshot.so", "slingshot-notify", "slingshot-admin"]
)
def test_it_is_this_compilers_and_needs_no_later_glibc(built, gcc, name):
    (file,) = built.glob(name)
    check_origin(file, gcc)


def test_both_plugins_build_for_a_later_slurm(toolchain, gcc, tmp_path, monkeypatch):
    """The machine's Slurm cannot load them, and is too old for the switch plugin."""
    source, version = debian_source("trixie", "slurm-wlm")
    print(f"Slurm {version}")
    headers = shutil.copytree(source / "slurm", tmp_path / "include/slurm")
    # All that Slurm's `configure` adds to them.
    define = f"#define SLURM_VERSION_NUMBER 0x{bytes(map(int, version.split('.'))).hex()}"
    template = (headers / "slurm_version.h.in").read_text()
    (headers / "slurm_version.h").write_text(
        template.replace("#undef SLURM_VERSION_NUMBER", define)
    )
    use(toolchain, monkeypatch)
    spank, *_, switch = build_plugin(tmp_path / "built", tmp_path, switch=True)
    assert switch_built_for(switch) == version
    check_origin(spank, gcc)
    check_origin(switch, gcc)


def test_a_program_linked_with_the_client_gets_a_grant(built, toolchain, gcc, munged, tmp_path):
    flags = re.search(r"-LDIR .*", (built / "slingshot_client.h").read_text())[0]
    link = flags.replace("DIR", str(built)).split()
    run(toolchain["CC"], f"-I{built}", HERE / "client_driver.c", *link, "-o", tmp_path / "driver")
    check_origin(tmp_path / "driver", gcc)
    with FakeDaemon(munged) as daemon:
        settings = f"servers={daemon.address}", f"munge_socket={munged.socket}"
        output = run(tmp_path / "driver", "grant", *settings)
    assert f"FI_CXI_COLL_MCAST_TOKEN={GRANT['token']}\n" in output


@pytest.fixture
def site(built, munged, make_public_dir, pki):
    with PluggedCluster(make_public_dir(), munged, built) as cluster:
        yield (site := Site(cluster, make_public_dir(), pki))
        site.close()


def test_a_job_is_served_from_its_first_step_to_its_end(built, site):
    # With no sweep to come, only slingshot-notify can tell the daemon of the job's end.
    config, cluster = site.config(cleanup_period=86400), site.cluster
    launcher = [built / "slingshot-admin"]
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged, command=launcher)
    site.daemons.append(daemon)
    daemon.start().wait_for_first_sweep()
    assert f"{built}/slingshot/_native" in Path(f"/proc/{daemon.process.pid}/maps").read_text()

    job = site.allocate()
    site.step(job, "--hwcoll=require", site.join)
    wait_for(lambda: not site.held_steps(job), "the step's release")
    site.run("scancel", job)
    site.wait_until_tidy()
    assert [method for method, *_ in site.writes()] == ["POST", "PATCH", "DELETE"]
