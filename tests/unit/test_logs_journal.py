"""Lines for systemd's journal carry their priority, and lines for anything else do not."""

import os
import re
import subprocess
import sys

import pytest

EVERY_LEVEL = """
import logging, threading, slingshot.logs
from slingshot.logs import log, log_to_stderr, log_uncaught_errors
slingshot.logs._FLUSH_SECONDS = 600
log_to_stderr(logging.DEBUG, in_background=True)
log_uncaught_errors()
for say in log.debug, log.info, log.warning, log.error:
    say("<0>text")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start()
thread.join()
{}["key"]
"""


@pytest.fixture
def stderr_of(tmp_path):
    def run(*arguments, is_journal):
        with (tmp_path / "stderr").open("w+") as stderr:
            file = os.fstat(stderr.fileno())
            stream = f"{file.st_dev}:{file.st_ino if is_journal else 0}"
            env = os.environ | {"JOURNAL_STREAM": stream}
            subprocess.run([sys.executable, *arguments], stderr=stderr, env=env)
            stderr.seek(0)
            return stderr.read().splitlines()

    return run


def test_every_line_has_its_priority_those_of_a_crash_too(stderr_of):
    lines = stderr_of("-c", EVERY_LEVEL, is_journal=True)
    levels = "<7>DEBUG", "<6>INFO", "<4>WARNING", "<3>ERROR"
    assert lines[:4] == [f"{level} <0>text" for level in levels]
    assert all(line.startswith("<2>") for line in lines[4:])
    assert {"<2>ZeroDivisionError: division by zero", "<2>KeyError: 'key'"} <= set(lines)


def test_an_inherited_variable_changes_nothing(stderr_of):
    lines = stderr_of("-c", EVERY_LEVEL, is_journal=False)
    assert re.match(r"\d{4}-.* DEBUG <0>text", lines[0])
    assert not [line for line in lines if line.startswith("<")]


@pytest.mark.parametrize(("is_journal", "prefix"), [(True, "<3>"), (False, "")])
def test_a_refusal_to_start_is_an_error(stderr_of, is_journal, prefix):
    (line,) = stderr_of("-m", "slingshot", "serve", is_journal=is_journal)
    assert line.startswith(f"{prefix}slingshot-admin: ")
