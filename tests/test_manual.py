"""The manual page is the command reference, so it must keep up with the commands."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from slingshot.cli.main import COMMANDS, main

PAGE = Path(__file__).parents[1] / "docs/slingshot-admin.8"


@pytest.fixture(scope="module")
def rendered():
    environment = {"PATH": os.environ["PATH"], "MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    command = "man", "--warnings=w", "--local-file", PAGE
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def sections(macro):
    """The text under each heading of one level, by the heading's first word."""
    source = PAGE.read_text().replace("\\-", "-")
    return dict(re.findall(rf"(?ms)^\.{macro} (\S+)(.*?)(?=^\.S[HS] |\Z)", source))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_of(capsys, *command):
    """Those that --help lists as options, not those that its prose mentions."""
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return flags_in(" ".join(re.findall(r"(?m)^ {2}(-\S+(?: \S+)*)", capsys.readouterr().out)))


def tagged_flags(text):
    return flags_in(" ".join(re.findall(r"(?m)^\.TP\n(.*)", text)))


def test_it_renders_without_warnings(rendered):
    assert rendered.stderr == ""
    assert {"EXIT STATUS", "ENVIRONMENT", "FILES"} <= set(rendered.stdout.splitlines())
    assert max(map(len, rendered.stdout.splitlines())) <= 80


def test_it_has_every_command_and_global_option(capsys):
    assert list(sections("SS")) == list(COMMANDS)
    assert tagged_flags(sections("SH")["OPTIONS"]) == flags_of(capsys)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_fits_80_columns(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert re.search(rf"(?m)^examples?:\n  slingshot-admin {command}", text)
    assert [line for line in text.splitlines() if len(line) > 80] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_it_describes_exactly_the_flags_that_a_command_takes(command, capsys):
    words = ["config", "import"] if command == "config" else [command]
    described = tagged_flags(sections("SS")[command])
    finding = sections("SH")["FINDING"]
    if re.search(rf"(?m)^\.BR? {command}\b", finding):
        described |= tagged_flags(finding)
    assert described == flags_of(capsys, *words) - {"--help", "--config"}
