"""Who runs a command, and what it says when the system denies it something."""

import pytest

from slingshot import environment
from slingshot.cli.progress import progress_bar
from slingshot.logs import Trouble
from tests.support.cli import run_main
from tests.support.core import refuse_thread

NOBODY = 2**32 - 1


@pytest.mark.parametrize(
    ("login", "sudo_user", "expected"),
    [
        (NOBODY, "", "root"),
        (0, "root", "root"),
        (1000, "", "alice as root"),
        (1000, "slurm", "alice as root"),
        (0, "bob", "bob as root"),
        ("", "b\x1b\nob", "b ob as root"),
    ],
)
def test_the_person_behind_sudo_or_su_is_named(monkeypatch, tmp_path, login, sudo_user, expected):
    (file := tmp_path / "loginuid").write_text(str(login))
    monkeypatch.setattr(environment, "_LOGIN_UID", file)
    monkeypatch.setattr(environment, "user_name", {0: "root", 1000: "alice"}.__getitem__)
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setenv("SUDO_USER", sudo_user)
    assert environment.acting_user() == expected


def fail_with(error, monkeypatch):
    def dispatch(_):
        raise error

    monkeypatch.setattr("slingshot.cli.main._dispatch", dispatch)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("can't start new thread"),
        ImportError("libcurl.so.4: failed to map segment from shared object"),
    ],
)
def test_a_shortage_is_one_line_with_a_remedy(monkeypatch, capsys, caplog, error):
    fail_with(error, monkeypatch)
    status, _, messages = run_main(capsys, "status")
    assert (status, messages.count("\n"), "ulimit" in messages) == (1, 1, True)
    Trouble("the sweep").report(error)
    assert (caplog.text.count("\n"), "ulimit" in caplog.text) == (1, True)


def test_a_progress_bar_without_a_thread_gives_the_cursor_back(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("threading.Thread.start", refuse_thread)
    with pytest.raises(RuntimeError), progress_bar("Working"):
        pass
    assert "\x1b[?25h" in capsys.readouterr().err


def test_another_runtime_error_is_still_a_bug(monkeypatch, capsys):
    fail_with(RuntimeError("dictionary changed size"), monkeypatch)
    with pytest.raises(RuntimeError):
        run_main(capsys, "status")
