"""The progress bar of long commands."""

import sys

import pytest

from slingshot.cli.progress import progress_bar


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_is_told_what_is_under_way(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress_bar("Verifying") as show:
        show(1, 7, "waiting for nodes")
    out, err = capsys.readouterr()
    assert out == ""
    assert "Verifying: waiting for nodes" in err if terminal else err == ""
