"""The .deb packages are installed in a clean Debian tree and run. The RPMs are only inspected."""

import fcntl
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

from scripts.trees import Tree
from slingshot import __version__
from slingshot.slurm.versions import installed_slurm_release
from tests.support.installed import CHECKOUT, check_serve_and_cleanup, run, run_online
from tests.support.site import write_script

DAEMON, PLUGIN = "slurm-slingshot", "slurm-slingshot-plugin"
CACHE = Path(os.environ.get("TREE_CACHE", "/var/cache/slurm-slingshot"), "clean")
SUITE = platform.freedesktop_os_release()["VERSION_CODENAME"]

# The first run makes the tree.
pytestmark = pytest.mark.timeout(1800)


class CleanTree(Tree):
    """A copy of a minimal tree of this machine's release, in which nothing was ever installed."""

    def __init__(self, folder):
        super().__init__(folder, SUITE)
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (CACHE / SUITE).exists():
                make = f"import trees as t; t.Tree(t.Path({str(CACHE)!r}), {SUITE!r}).bootstrap()"
                run_online(sys.executable, "-c", make, cwd=CHECKOUT / "scripts", umask=0o022)
        run("cp", "-a", CACHE / SUITE, self.root)
        self.share_network_files()
        write_script(self.root / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")
        self.enter = self.command(self.root)
        self.env["DEBIAN_FRONTEND"] = "noninteractive"
        self.apt("update")

    def run(self, *argv):
        return run(*self.enter, *argv, env=self.env)

    def apt(self, *arguments):
        apt = "apt-get", "-y", "--no-install-recommends", "-oDPkg::Options::=--force-unsafe-io"
        run_online(*self.enter, *apt, *arguments, env=self.env)

    def install(self, deb):
        """Only the system's packages come from the network."""
        self.apt("satisfy", run("dpkg-deb", "--field", deb, "Depends").strip())
        self.run("dpkg", "--force-unsafe-io", "--install", f"/host{deb}")

    def show(self, folder):
        """Gives a folder of this machine the same path inside."""
        link = self.root / folder.relative_to("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"/host{folder}")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    script = CHECKOUT / "packaging/build.py"
    run_online(sys.executable, script, "deb", "rpm", "--output", folder, umask=0o077)
    return folder


@pytest.fixture
def tree(make_public_dir):
    folder = make_public_dir()
    yield CleanTree(folder)
    shutil.rmtree(folder)


def test_debs_install_without_a_network_and_work(dist, tree, site, tmp_path_factory):
    (plugin,) = dist.glob(f"{PLUGIN}_{__version__}-1+slurm{installed_slurm_release()}_*.deb")
    tree.install(plugin)
    assert "python" not in tree.run("dpkg-query", "--show")
    assert "usage:" in tree.run("/usr/lib/slurm-slingshot/slingshot-notify", "--help")

    (daemon,) = dist.glob(f"{DAEMON}_{__version__}-1_*.deb")
    tree.install(daemon)
    assert not [*tree.root.glob("etc/**/*slingshot*"), *tree.root.glob("etc/slurm")]
    assert not list(tree.root.glob("usr/bin/pip*"))
    for command in "status", "doctor", "verify", "config", "install":
        assert "example" in tree.run("slingshot-admin", command, "--help")
    hostile = "PYTHONHOME=/none", "LD_LIBRARY_PATH=/tmp", "LANG=C", "SLURM_JOB_ID=7"
    (tree.root / "tmp/libcrypto.so.3").write_text("not a library")
    shown = tree.run(
        "env", "-i", *hostile, "/usr/bin/slingshot-admin", "run", "--hwcoll=off", "env"
    )
    assert {line for line in shown.split() if "hwcoll" not in line} == set(hostile)

    # A cluster on auth/slurm need not have libmunge. This one uses MUNGE.
    assert "munge" not in tree.run("dpkg-query", "--show")
    assert "libmunge2" in run("dpkg-deb", "--field", daemon, "Recommends")
    tree.apt("install", "libmunge2")

    # The tree has none of Slurm's commands, so its daemon asks slurmrestd.
    tree.show(site.directory.parent)
    tree.show(tmp_path_factory.getbasetemp())
    token = site.directory / "token"
    token.write_text(site.cluster.token("root"))
    check_serve_and_cleanup(
        site,
        [*tree.enter, "slingshot-admin"],
        tree.root / "usr/lib/slurm-slingshot",
        tree.env,
        slurmrestd_url=site.cluster.start_restd(),
        slurmrestd_token_file=token,
        lock_file=None,
    )
    site.cluster.stop_restd()

    folder = tree.root / "etc/slurm"
    folder.mkdir()
    (folder / "slingshot.conf").write_text("listen=ctl1:7 hwcoll_num_nodes=8")
    line = "optional /usr/lib/slurm-slingshot/spank_slingshot.so server=ctl1:7 min_nodes=8"
    assert f"  {line}\n" in tree.run("slingshot-admin", "config", "check")

    # The plugin's package stays while slurmctld could not start without it.
    write_script(tree.root / "usr/sbin/slurmctld", "#!/bin/sh\n")
    (folder / "plugstack.conf").write_text(line)
    (folder / "slurm.conf").write_text("EpilogSlurmctld=/usr/lib/slurm-slingshot/slingshot-notify")
    (folder / "hwcoll.lua").symlink_to("/usr/share/slurm-slingshot/job_submit.lua")
    (folder / "job_submit.lua").write_text('dofile("/usr/share/slurm-slingshot/job_submit.lua")')
    refusal = tree.run("sh", "-c", f"! dpkg --remove {PLUGIN} 2>&1")
    for name in "slurm.conf", "hwcoll.lua", "job_submit.lua":
        assert f"\n/etc/slurm/{name}\n" in refusal
        (folder / name).unlink()

    assert "slurm-slingshot" not in tree.run("dpkg", "--verify", DAEMON, PLUGIN)
    tree.run("dpkg", "--purge", DAEMON, PLUGIN)
    assert not list(tree.root.glob("usr/**/*slingshot*"))


@pytest.fixture(scope="module")
def unpacked(dist, tmp_path_factory):
    """The daemon's package alone."""
    root = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "--extract", *dist.glob(f"{DAEMON}_*.deb"), root)
    return root


@pytest.mark.parametrize("name", [DAEMON, PLUGIN])
def test_the_deb_and_the_rpm_hold_the_same_files(dist, name):
    listing = run("dpkg-deb", "--contents", *dist.glob(f"{name}_*.deb")).splitlines()
    deb = {line.partition(" .")[2] for line in listing if line.startswith("-")}
    listing = rpm_query(dist, name, "--queryformat=[%{FILEMODES:perms} %{FILENAMES}\n]")
    rpm = {line.partition(" ")[2] for line in listing if line.startswith("-")}
    assert deb ^ rpm == {f"/usr/share/doc/{name}/{file}" for file in ("copyright", "LICENSE")}


def test_every_bundled_library_is_at_its_pinned_version(unpacked):
    lines = (CHECKOUT / "packaging/constraints.txt").read_text().lower().splitlines()
    pinned = {line.replace("-", "_").replace("==", "-") for line in lines}
    folders = unpacked.glob("usr/lib/slurm-slingshot/python/*.dist-info")
    assert {path.stem.lower() for path in folders} - pinned == {f"slurm_slingshot-{__version__}"}


def test_no_link_of_the_installed_manual_is_broken(unpacked):
    targets = {
        page.parent / link
        for page in unpacked.glob("usr/share/doc/**/*.md")
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    }
    assert {".md", ".svg", ".conf"} <= {path.suffix for path in targets}
    assert unpacked / "usr/share/doc/slurm-slingshot/CHANGELOG.md" in targets
    assert not [path for path in targets if not path.exists()]


def test_the_plugin_builds_alone_without_a_network_or_a_python_library(tmp_path):
    build = sys.executable, "-S", CHECKOUT / "packaging/build.py", "deb", "--only=plugin"
    run(*build, "--revision=2", "--output", tmp_path)
    (deb,) = tmp_path.iterdir()
    assert f"_{__version__}-2+slurm" in deb.name
    assert "spank_slingshot.so" in run("dpkg-deb", "--contents", deb)


def rpm_query(dist, name, *options):
    (package,) = dist.glob(f"{name}-{__version__}-*.rpm")
    return run("rpm", "--query", "--package", *options, package).splitlines()


def test_rpms_hold_the_programs_and_every_sample_with_safe_modes(dist):
    listing = "--queryformat=[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME}\n]"
    daemon, plugin = (
        dict(line.split(" ", 1) for line in rpm_query(dist, name, listing))
        for name in (DAEMON, PLUGIN)
    )
    program, data, folder = "-rwxr-xr-x root", "-rw-r--r-- root", "drwxr-xr-x root"
    assert daemon["/usr/bin/slingshot-admin"] == program
    assert daemon["/usr/lib/systemd/system/slurm-slingshot.service"] == data
    assert daemon["/usr/lib/systemd/system/slurm-slingshot.socket"] == data
    assert [mode for path, mode in daemon.items() if "/slingshot/_native" in path] == [program]
    assert daemon["/usr/share/man/man8/slingshot-admin.8.gz"] == data
    assert daemon["/usr/share/man/man5/slingshot.conf.5.gz"] == data
    assert plugin["/usr/share/man/man7/slurm-slingshot.7.gz"] == data
    assert daemon["/usr/share/bash-completion/completions/slingshot-admin"] == data
    assert daemon["/usr/share/zsh/site-functions/_slingshot-admin"] == data
    assert plugin["/usr/lib/slurm-slingshot/spank_slingshot.so"] == program
    for name in "libslingshot_client.a", "slingshot_client.h":
        assert plugin[f"/usr/lib/slurm-slingshot/{name}"] == data
    assert plugin["/usr/share/slurm-slingshot/slingshot-epilog"] == program
    assert {*daemon.values(), *plugin.values()} == {program, data, folder}
    assert {daemon[path] for path in daemon.keys() & plugin.keys()} == {folder}
    shipped = {Path(path).name for path in daemon | plugin if "/python/" not in path}
    assert {sample.name for sample in (CHECKOUT / "slurm-conf").iterdir()} <= shipped


def test_rpms_ask_only_for_system_libraries_and_start_nothing(dist):
    def needs(name):
        return {line.split("(")[0] for line in rpm_query(dist, name, "--requires")}

    def beyond_libc(names):
        return {
            n
            for n in names
            if not n.startswith(("libc.", "libpthread", "libdl.", "ld-", "rtld", "rpm"))
        }

    python = f"/usr/bin/python3.{sys.version_info.minor}"
    assert beyond_libc(needs(DAEMON)) == {"/bin/sh", python, "libcurl.so.4"}
    assert beyond_libc(needs(PLUGIN)) <= {"/bin/sh"}
    release = rpm_query(dist, PLUGIN, "--queryformat=%{RELEASE}")[0]
    assert release.startswith(f"1.slurm{installed_slurm_release()}")
    assert f"slurm < {installed_slurm_release()}~" in rpm_query(dist, PLUGIN, "--conflicts")
    before_removal = "\n".join(rpm_query(dist, PLUGIN, "--scripts"))
    assert re.findall(r"(\w+) scriptlet", before_removal) == ["preuninstall"]
    scripts = " ".join(rpm_query(dist, DAEMON, "--scripts")).split()
    assert "daemon-reload" in scripts
    assert not {"enable", "start", "restart", "preset"} & set(scripts)
