import errno
import tempfile

import pytest

from slingshot.config import Config
from slingshot.config.state import prepare_state_dir, state_path
from slingshot.errors import ConfigError


def test_the_key_comes_first_then_systemd_then_the_default(monkeypatch, tmp_path):
    monkeypatch.setenv("STATE_DIRECTORY", "/first:/second")
    assert state_path(Config(state_dir=tmp_path)) == tmp_path
    assert str(state_path(Config())) == "/first"
    monkeypatch.delenv("STATE_DIRECTORY")
    assert str(state_path(Config())) == "/var/lib/slurm-slingshot"


def test_it_is_made_and_left_empty(tmp_path):
    folder = tmp_path / "a/b"
    assert prepare_state_dir(Config(state_dir=folder)) == folder
    assert not list(folder.iterdir())
    assert not folder.stat().st_mode & 0o027


def test_only_a_named_folder_must_be_writable(monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "file/state"))
    assert prepare_state_dir(Config()) is None
    assert caplog.text.count("will not outlast a restart") == 1
    with pytest.raises(ConfigError, match=r"state_dir: cannot write in .*: Not a directory"):
        prepare_state_dir(Config(state_dir=tmp_path / "file/state"))


def test_a_full_disk_does_not_stop_the_daemon_or_cost_it_the_folder(monkeypatch, tmp_path):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert prepare_state_dir(Config(state_dir=tmp_path)) == tmp_path


def test_a_folder_that_the_unit_shields_gets_the_units_remedy(monkeypatch, tmp_path):
    def read_only(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    with pytest.raises(ConfigError, match="ReadWritePaths="):
        prepare_state_dir(Config(state_dir=tmp_path))
