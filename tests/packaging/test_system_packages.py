"""The .deb packages are installed in a clean Debian tree and run. The RPMs are only inspected:
`make test-rpm` installs them.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slingshot import __version__
from slingshot.slurm.versions import installed_slurm_release
from tests.support.clean_tree import CleanTree
from tests.support.installed import CHECKOUT, CLUTTER, check_serve_and_cleanup, run
from tests.support.network import outside_network
from tests.support.packages import build_packages
from tests.support.site import write_script

DAEMON, PLUGIN = "slurm-slingshot", "slurm-slingshot-plugin"
PINS = "packaging/requirements.txt"

# The first run makes the tree.
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return build_packages(tmp_path_factory.mktemp("dist"), "deb", "rpm", umask=0o077)


@pytest.fixture
def tree(make_public_dir):
    folder = make_public_dir()
    yield CleanTree(folder)
    shutil.rmtree(folder)


def test_debs_install_without_a_network_and_work(dist, tree, site, tmp_path_factory):
    (plugin,) = dist.glob(f"{PLUGIN}_{__version__}+slurm{installed_slurm_release()}-1_*.deb")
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
    assert f"/usr/share/doc/{name}/SECURITY.md" in deb


def bundled_pins():
    pins = re.findall(r"(?m)^([\w-]+)==(\S+)", (CHECKOUT / PINS).read_text())
    return {(name.replace("-", "_"), version) for name, version in pins if name != "setuptools"}


def test_every_bundled_library_is_at_its_pinned_version(unpacked):
    pinned = {f"{name}-{version}" for name, version in bundled_pins()}
    folders = unpacked.glob("usr/lib/slurm-slingshot/python/*.dist-info")
    assert {path.stem.lower() for path in folders} - pinned == {f"slurm_slingshot-{__version__}"}


def test_a_library_with_another_hash_fails_the_build(tmp_path):
    source = shutil.copytree(CHECKOUT, tmp_path / "source", ignore=CLUTTER, symlinks=True)
    # One small library with its wheel's and its sdist's hash changed, so that little is fetched.
    (pin,) = re.findall(r"(?m)^mdurl==.*\n(?: .*\n)+", (source / PINS).read_text())
    (source / PINS).write_text(re.sub(r"sha256:\w{8}", "sha256:00000000", pin))
    build = sys.executable, source / "packaging/build.py", "deb", "--only=daemon"
    result = subprocess.run(build, capture_output=True, text=True, preexec_fn=outside_network)
    assert result.returncode == 1
    assert "DO NOT MATCH THE HASHES" in result.stderr
    assert not list(source.glob("dist/*"))


def test_the_daemons_package_lists_what_it_bundles_with_each_licence(unpacked):
    bundle = unpacked / "usr/lib/slurm-slingshot/python"
    listing = (unpacked / f"usr/share/doc/{DAEMON}/BUNDLED.txt").read_text()
    entries = re.findall(r"(?m)^(\S+) (\d\S*): (.+)\n((?: .*\n)*)", listing)
    listed = {(name.lower().replace("-", "_"), version) for name, version, *_ in entries}
    assert listed == bundled_pins()
    for name, _, licence, details in entries:
        assert re.search("MIT|BSD|Apache|MPL", licence), name
        texts = re.findall(r"licence text: (.+)", details)
        assert texts, name
        assert all((bundle / text).stat().st_size for text in texts)
    native = {
        path for path in bundle.rglob("*.so*") if not path.is_relative_to(bundle / "slingshot")
    }
    assert {bundle / path for path in re.findall(r"(?:library|file): ([^:\n]+)", listing)} == native
    assert "licence not stated" not in listing
    details = {name: details for name, _, _, details in entries}
    assert re.search(r"libcurl/\d.* OpenSSL/\d", details["pycurl"])
    assert re.search(r"component: openssl \d", details["cryptography"])
    assert re.search(r"Rust crate: pyo3 \S+: MIT OR Apache-2.0", details["cryptography"])


def test_the_plugins_package_says_that_it_bundles_nothing(dist, tmp_path):
    run("dpkg-deb", "--extract", *dist.glob(f"{PLUGIN}_*.deb"), tmp_path)
    assert "bundles no library" in (tmp_path / f"usr/share/doc/{PLUGIN}/BUNDLED.txt").read_text()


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
    assert f"_{__version__}+slurm{installed_slurm_release()}-2_" in deb.name
    assert "spank_slingshot.so" in run("dpkg-deb", "--contents", deb)


def rpm_query(dist, name, *options):
    (package,) = dist.glob(f"{name}-{__version__}*.rpm")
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
        return {re.sub(r"\b\(.*", "", line) for line in rpm_query(dist, name, "--requires")}

    def beyond_libc(names):
        return {
            n
            for n in names
            if not n.startswith(("libc.", "libpthread", "libdl.", "ld-", "rtld", "rpm"))
        }

    python = f"/usr/bin/python3.{sys.version_info.minor}"
    on_sles = f"(python3{sys.version_info.minor} if python3{sys.version_info.minor}-base)"
    assert beyond_libc(needs(DAEMON)) == {"/bin/sh", python, on_sles, "libcurl.so.4"}
    assert beyond_libc(needs(PLUGIN)) <= {"/bin/sh"}
    version = rpm_query(dist, PLUGIN, "--queryformat=%{VERSION}-%{RELEASE}")
    assert version == [f"{__version__}+slurm{installed_slurm_release()}-1"]
    assert f"slurm < {installed_slurm_release()}~" in rpm_query(dist, PLUGIN, "--conflicts")
    before_removal = "\n".join(rpm_query(dist, PLUGIN, "--scripts"))
    assert re.findall(r"(\w+) scriptlet", before_removal) == ["preuninstall"]
    scripts = " ".join(rpm_query(dist, DAEMON, "--scripts")).split()
    assert "daemon-reload" in scripts
    assert not {"enable", "start", "restart", "preset"} & set(scripts)
