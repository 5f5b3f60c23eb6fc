"""The progress bar of long commands."""

import sys

import pytest
from rich.live import Live

from slingshot.cli import plan
from slingshot.cli.main import main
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


def test_bar_that_cannot_be_drawn_for_lack_of_memory_says_nothing(capsys, monkeypatch):
    def refresh(_):
        raise MemoryError

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(Live, "refresh", refresh)
    monkeypatch.setenv("TERM", "xterm")
    stderr = sys.stderr
    with progress_bar("Planning") as show:
        show(1, 7, "replaying")
        assert sys.stderr is stderr  # Python crashes if rich's stand-in runs out of memory
    assert "MemoryError" not in capsys.readouterr().err


def test_generator_that_closes_while_memory_is_short_adds_no_traceback(capsys, monkeypatch):
    def rows():
        try:
            yield
        finally:
            raise MemoryError

    def run(_):
        for _ in rows():
            raise MemoryError

    monkeypatch.setattr(plan, "run", run)
    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    assert main(["plan"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line
