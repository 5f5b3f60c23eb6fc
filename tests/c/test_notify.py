"""slingshot-notify with no arguments, and what `doctor` and `verify` make of such a call."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from slingshot.admin.epilog import notify_calls
from slingshot.slurm.conf import CACHED_CONF, SlurmConf
from slingshot.slurm.plugstack import NOTIFY
from slingshot.slurm.versions import installed_slurm_release, slurm_conf_of
from tests.c.fake_daemon import FakeDaemon, dead_address, frozen
from tests.support.samples import adapted
from tests.support.site import write_script


@pytest.fixture
def notify(plugin_dir, tmp_path):
    def run(**more):
        env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "SLURM_JOB_ID": "12", **more}
        result = subprocess.run([plugin_dir / NOTIFY], env=env, capture_output=True, timeout=20)
        assert (result.returncode, result.stdout) == (0, b"")
        return result.stderr.decode()

    return run


@pytest.mark.parametrize(
    ("conf", "name"),
    [
        ("#PlugStackConfig=old.conf\n", "plugstack.conf"),
        ('PlugStackConfig=/old\n plugstackconfig = "{folder}/spank" # ours\n', "spank"),
        ("include more.conf\r\n", "included"),
        (
            "Include sub/outer.conf\n",
            "beside" if installed_slurm_release() == "22.05" else "included",
        ),
    ],
)
def test_it_finds_the_line_as_doctor_expects(
    notify, plugin_dir, munged, tmp_path, conf, name, clock, clock_library
):
    untimed = {"LD_PRELOAD": clock_library, **clock.env}
    (tmp_path / "slurm.conf").write_text(conf.format(folder=tmp_path))
    (tmp_path / "more.conf").write_text("PlugStackConfig=included")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/outer.conf").write_text("Include more.conf\n")
    (tmp_path / "sub/more.conf").write_text("PlugStackConfig=beside")
    with FakeDaemon(munged, frozen) as daemon:
        words = f"server={daemon.address} munge_socket={munged.socket} min_nodes=64"
        (tmp_path / name).write_text(f"optional /x/spank_slingshot.so {words}\n")
        assert notify(**untimed) == ""
        assert daemon.await_request("end")["job"] == "12"
    changes = {
        "/usr/lib/slurm-slingshot": plugin_dir,
        "SLURM_CONF=": f"SLURM_CONF={tmp_path}/slurm.conf",
    }
    epilog = str(write_script(tmp_path / "epilog", adapted("slingshot-epilog", changes)))
    assert notify_calls(SlurmConf({"epilogslurmctld[1]": epilog})) == [(epilog, words)]
    (tmp_path / name).unlink()
    assert f"{tmp_path / name} cannot be read on this host, or does not list" in notify(**untimed)
    assert notify_calls(SlurmConf({"epilogslurmctld[1]": epilog})) == [(epilog, "")]


def test_the_lines_timeout_does_not_hold_the_job(notify, tmp_path):
    with socket.socket(socket.AF_UNIX) as mute:
        mute.bind(str(tmp_path / "m"))
        mute.listen()
        words = f"server={dead_address()} munge_socket={tmp_path}/m timeout_ms=600000"
        (tmp_path / "plugstack.conf").write_text(f"optional spank_slingshot.so {words}\n")
        assert notify().startswith("slingshot-notify: ")


def test_a_file_that_hangs_or_includes_itself_does_not_hold_the_job(notify, tmp_path):
    (tmp_path / "slurm.conf").write_text("Include slurm.conf\n")
    os.mkfifo(tmp_path / "plugstack.conf")
    assert "gave up" in notify()


def test_its_default_is_in_the_library_of_this_slurm(plugin_dir):
    default = slurm_conf_of((plugin_dir / NOTIFY).read_bytes())
    library = subprocess.check_output(["cc", "-print-file-name=libslurm.so"], text=True).strip()
    assert b"\0%s\0" % bytes(default) in Path(library).read_bytes()
    assert default != CACHED_CONF


def test_other_programs_are_no_calls():
    assert (
        notify_calls(
            SlurmConf({"epilogslurmctld[0]": "/bin/true", "epilogslurmctld[1]": "/absent"})
        )
        == []
    )
