"""The manual pages are the reference, so they must keep up with the commands, keys and options."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from slingshot import VARIABLES
from slingshot.cli.main import COMMANDS, main
from slingshot.config import Config, parse_config, rule_reader
from slingshot.config.settings import PARSERS, RESTART_KEYS
from slingshot.model import Mode

CHECKOUT = Path(__file__).parents[2]
PAGE = CHECKOUT / "docs/slingshot-admin.8"
CONF_PAGE = CHECKOUT / "docs/slingshot.conf.5"
USERS_PAGE = CHECKOUT / "docs/slurm-slingshot.7"


def render(page):
    environment = {"PATH": os.environ["PATH"], "MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    command = "man", "--warnings=w", "--local-file", page
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def sections(macro, page=PAGE):
    """The text under each heading of one level, by the heading's first word."""
    source = page.read_text().replace("\\-", "-")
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


@pytest.mark.parametrize(
    ("page", "headings"),
    [
        (PAGE, {"EXIT STATUS", "ENVIRONMENT", "FILES"}),
        (CONF_PAGE, {"SYNTAX", "KEYS", "RULES"}),
        (USERS_PAGE, {"OPTIONS", "ENVIRONMENT", "MESSAGES"}),
    ],
)
def test_it_renders_without_warnings(page, headings):
    rendered = render(page)
    assert rendered.stderr == ""
    assert headings <= set(rendered.stdout.splitlines())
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
    actions = [["check"], ["import"]] if command == "config" else [[]]
    taken = set().union(*(flags_of(capsys, command, *action) for action in actions))
    described = tagged_flags(sections("SS")[command])
    finding = sections("SH")["FINDING"]
    if re.search(rf"(?m)^\.BR? {command}\b", finding):
        described |= tagged_flags(finding)
    assert described == taken - {"--help", "--config"}


def entries(page, heading):
    """The text of each tagged paragraph under a heading, subheadings included, by each tag."""
    source = page.read_text().replace("\\-", "-")
    section = re.search(rf"(?ms)^\.SH {heading}$(.*?)^\.SH ", source)[1]
    found = re.findall(r"(?ms)^\.TP\n\.B[RI]? (.*?)$(.*?)(?=^\.(?:TP|PP|SS)|\Z)", section)
    return {name: text for tag, text in found for name in tag.split(' ", " ')}


def test_the_files_page_has_exactly_its_keys_and_marks_those_that_need_a_restart():
    keys = entries(CONF_PAGE, "KEYS")
    assert set(keys) == set(PARSERS)
    assert {key for key, text in keys.items() if "Needs a restart" in text} == set(RESTART_KEYS)
    assert set(entries(CONF_PAGE, "RULES")) == set(rule_reader._FIELDS)


def test_the_files_page_gives_the_real_defaults_and_an_example_that_works():
    keys = entries(CONF_PAGE, "KEYS")
    for key, parse in PARSERS.items():
        if (default := getattr(Config(), key)) not in (None, 0, ()):
            stated = re.search(r"Default: (?:\\fB)?([^\\\n]*?)(?:\\fR|\.$)", keys[key], re.M)
            assert parse(stated[1]) == default, key
    example = re.search(r"(?s)\.nf\n(.*)\.fi", sections("SH", CONF_PAGE)["EXAMPLE"])[1]
    assert parse_config(example, CONF_PAGE).why_disabled is None


def test_the_users_page_has_exactly_the_plugins_options_and_variables():
    options = re.findall(r'\.name = "(.*)"', (CHECKOUT / "csrc/spank/srun.c").read_text())
    described = entries(USERS_PAGE, "OPTIONS")
    assert {tag.partition("=")[0] for tag in described} == {f"--{name}" for name in options}
    assert {f"--hwcoll={mode}" for mode in Mode} <= set(described)
    assert set(entries(USERS_PAGE, "ENVIRONMENT")) == set(VARIABLES)
