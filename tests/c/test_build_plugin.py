"""`slingshot-admin build-plugin`, and the files that it writes."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from slingshot.admin.install.build import BuildError, build_plugin
from slingshot.slurm.versions import built_for, installed_slurm_release, switch_built_for
from tests.c.fake_daemon import GRANT, FakeDaemon, dead_address, frozen
from tests.c.toolchain import HERE
from tests.support.sandbox import slurm_release

MODES = {
    "spank_slingshot.so": 0o755,
    "slingshot-notify": 0o755,
    "libslingshot_client.a": 0o644,
    "slingshot_client.h": 0o644,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "new/lib"
    result = subprocess.run(
        [sys.executable, "-m", "slingshot", "build-plugin", folder],
        env=os.environ | {"CFLAGS": "-Werror", "SLINGSHOT_CONF": str(folder / "absent.conf")},
        umask=0o077,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [str(folder / name) for name in MODES]
    return folder


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def other_slurm(prefix, srun, headers=None):
    """The installed Slurm's headers under another prefix, claiming another release."""
    write_program(prefix / "bin/srun", f"echo slurm {srun}")
    if headers:
        shutil.copytree("/usr/include/slurm", prefix / "include/slurm")
        version = prefix / "include/slurm/slurm_version.h"
        number = r"(?<=define SLURM_VERSION_NUMBER )\w+"
        version.write_text(re.sub(number, f"{headers:#x}", version.read_text()))
    return prefix


def test_modes_do_not_depend_on_the_umask(built):
    assert {path.name: path.stat().st_mode & 0o777 for path in built.iterdir()} == MODES
    assert [folder.stat().st_mode & 0o777 for folder in (built, built.parent)] == [0o755] * 2


def test_plugin_exports_only_spank_symbols(built):
    listing = subprocess.check_output(
        ["nm", "-D", "--defined-only", built / "spank_slingshot.so"], text=True
    )
    hooks = ["init", "init_post_opt", "local_user_init", "user_init", "task_init", "exit"]
    assert {line.split()[-1] for line in listing.splitlines()} == {
        *("plugin_name", "plugin_type", "plugin_version", "spank_plugin_version"),
        *(f"slurm_spank_{hook}" for hook in hooks),
    }


@pytest.mark.parametrize("name", ["spank_slingshot.so", "slingshot-notify"])
def test_only_libc_is_linked(built, name):
    dynamic = subprocess.check_output(["readelf", "-d", built / name], text=True)
    assert set(re.findall(r"NEEDED.*\[(lib\w+)", dynamic)) - {"libpthread", "libdl"} == {"libc"}
    assert ("NODELETE" in dynamic) == name.endswith(".so")


def test_plugin_names_the_release_that_it_is_for(built):
    release = "{}.{:02}".format(*slurm_release())
    assert built_for(built / "spank_slingshot.so") == installed_slurm_release() == release
    assert built_for(built / "slingshot-notify") is None
    assert built_for(built / "absent.so") is None


def test_switch_plugin_can_link_the_library_as_the_header_says(built, munged, tmp_path):
    flags = re.search(r"-LDIR .*", (built / "slingshot_client.h").read_text())[0]
    link = [
        "gcc",
        f"-I{built}",
        HERE / "client_driver.c",
        *flags.replace("DIR", str(built)).split(),
    ]
    subprocess.run([*link, "-shared", "-fPIC", "-zdefs", "-o", tmp_path / "switch.so"], check=True)
    subprocess.run([*link, "-o", tmp_path / "driver"], check=True)
    with FakeDaemon(munged) as daemon:
        settings = [f"servers={daemon.address}", f"munge_socket={munged.socket}"]
        output = subprocess.check_output(
            [tmp_path / "driver", "grant", *settings, "timeout_ms=600000"], text=True
        )
    assert f"FI_CXI_COLL_MCAST_TOKEN={GRANT['token']}\n" in output


def test_rebuild_replaces_files_without_touching_the_old_ones(tmp_path, monkeypatch):
    plugin = tmp_path / "spank_slingshot.so"
    plugin.write_text("in use")
    monkeypatch.setenv("CFLAGS", "-Werror -fdata-sections")
    monkeypatch.setenv("LDFLAGS", "-s -Wl,--gc-sections '-Wl,-rpath,/site lib'")
    with plugin.open() as loaded:
        build_plugin(tmp_path)
        assert loaded.read() == "in use"
    assert b"/site lib" in plugin.read_bytes()
    assert built_for(plugin) == installed_slurm_release()


def test_failed_build_shows_why_and_changes_nothing(tmp_path, monkeypatch):
    (tmp_path / "spank_slingshot.so").write_text("old")
    monkeypatch.setenv("LDFLAGS", "-lno_such_library")
    with pytest.raises(BuildError, match="cannot find -lno_such_library"):
        build_plugin(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("on_path", [True, False])
def test_headers_are_found_beside_srun_or_under_the_prefix(tmp_path, monkeypatch, on_path):
    # Another release, but so near that the real headers declare what the plugin expects of it.
    major, minor = map(int, installed_slurm_release().split("."))
    release = f"{major}.{minor + 1:02}"
    headers = major << 16 | (minor + 1) << 8 | 1
    prefix = other_slurm(tmp_path / "my slurm", f"{release}.1", headers=headers)
    if on_path:
        monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    plugin, *_ = build_plugin(tmp_path / "out", None if on_path else prefix)
    assert built_for(plugin) == release


def test_headers_of_another_release_are_refused(tmp_path, monkeypatch):
    prefix = other_slurm(tmp_path, "30.02.1")
    release = installed_slurm_release()
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    with pytest.raises(BuildError, match=f"headers are of Slurm {release} but .*srun is 30.02"):
        build_plugin(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_srun_has_no_release(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installed_slurm_release() is None


def test_prefix_without_headers_is_refused(tmp_path):
    with pytest.raises(BuildError, match=r"spank\.h does not exist.*libslurm-dev.*slurm-devel"):
        build_plugin(tmp_path / "out", tmp_path)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CC", "no-such-cc", "no-such-cc was not found; install gcc"),
        ("AR", "no-such-ar", "no-such-ar was not found; install binutils"),
        ("CFLAGS", "-nostdinc", "libc6-dev .* glibc-devel"),
        ("CFLAGS", "'-O2", "check its quotes"),
    ],
)
def test_broken_toolchain_names_the_remedy(tmp_path, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match=message):
        build_plugin(tmp_path)


def test_missing_slurm_header_names_its_package(tmp_path, monkeypatch):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/spank.h").write_text("#error absent\n")
    monkeypatch.setenv("CFLAGS", f"-I{tmp_path}")
    with pytest.raises(BuildError, match=r"h was not found; install libslurm-dev .* slurm-devel"):
        build_plugin(tmp_path / "out")


def test_build_needs_no_header_of_munge_or_libsodium(tmp_path, monkeypatch):
    for header in "munge.h", "sodium.h":
        (tmp_path / header).write_text("#error absent\n")
    monkeypatch.setenv("CFLAGS", f"-O0 -I{tmp_path}")
    assert all(path.exists() for path in build_plugin(tmp_path / "out"))


def test_unwritable_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BuildError, match=r"cannot write to .*/file/lib: Not a directory"):
        build_plugin(tmp_path / "file/lib")


@pytest.fixture
def notify(built, munged):
    def run(*arguments, **environment):
        command = [built / "slingshot-notify", f"munge_socket={munged.socket}", *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (0, "")
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("more", "job", "nodes"), [({}, "12", "3"), ({"SLURM_HET_JOB_ID": "11"}, "11", "0")]
)
def test_notify_tells_every_daemon(notify, munged, more, job, nodes):
    epilog = {"SLURM_JOB_ID": "12", "SLURM_JOB_NUM_NODES": "3", "SLURM_CLUSTER_NAME": "prod"}
    with FakeDaemon(munged, frozen) as first, FakeDaemon(munged, frozen) as second:
        arguments = [f"server={first.address},{second.address}", "timeout_ms=600000"]
        ignored = ["min_nodes=64", "default=off", "daemon_user=slurm"]
        assert notify(*arguments, *ignored, **epilog, **more) == ""
        for daemon in (first, second):
            request = daemon.await_request("end")
            sent = [request[key] for key in ("job", "nodes", "cluster", "ack")]
            assert sent == [job, nodes, "prod", "0"]


def test_notify_explains_every_failure_and_still_exits_0(notify):
    server = f"server={dead_address()}"
    assert "Connection refused" in notify(server, "timeout_ms=600000", SLURM_JOB_ID="1")
    assert "SLURM_JOB_ID holds no job id" in notify(server)
    assert "missing argument server=" in notify(SLURM_JOB_ID="1")
    assert 'bad argument "server=ctl"' in notify("server=ctl", SLURM_JOB_ID="1")


def test_switch_plugin_is_marked_with_the_exact_version(tmp_path):
    prefix = other_slurm(tmp_path / "slurm", "25.05.12", headers=0x19050C)
    *others, switch = build_plugin(tmp_path / "out", prefix, switch=True)
    assert ([path.name for path in others], switch.name) == ([*MODES], "switch_slingshot_hwcoll.so")
    assert (built_for(others[0]), switch_built_for(switch)) == ("25.05", "25.05.12")


@pytest.mark.parametrize(
    ("srun", "headers", "message"),
    [
        ("24.05.8", 0x180508, "interface of Slurm 24.05 is not known.*leave out --switch"),
        ("26.11.0", 0x1A0B00, "interface of Slurm 26.11 is not known"),
        ("24.11.6", 0x180B05, "headers are of Slurm 24.11.5 but .*srun is 24.11.6"),
    ],
)
def test_switch_plugin_that_would_not_load_is_refused(tmp_path, srun, headers, message):
    with pytest.raises(BuildError, match=message):
        build_plugin(tmp_path / "out", other_slurm(tmp_path, srun, headers), switch=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("argument", "status"), [("min_nodes=2", 0), ("min_nodes=two", 78)])
def test_notify_can_check_arguments_without_sending(built, argument, status):
    # A hint that was sent to this address would leave a warning.
    command = [built / "slingshot-notify", "--check", f"server={dead_address()}", argument]
    result = subprocess.run(command, env={"SLURM_JOB_ID": "12"}, capture_output=True, text=True)
    assert result.returncode == status
    assert argument in result.stderr if status else result.stderr == ""
