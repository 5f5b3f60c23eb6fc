"""`Include`, and `config check`."""

import os

import pytest

from slingshot import Config, ConfigError, load_config
from slingshot.cli.main import main
from slingshot.config.lines import MAX_INCLUDE_DEPTH, MAX_INCLUDES


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


def mistake(file):
    with pytest.raises(ConfigError) as caught:
        load_config(file)
    return str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        "Include more.conf",
        "  INCLUDE\tmore.conf  # why\r",
        'include "more.conf"',
        "Include=more.conf",
        "Include = ./more.conf",
        "Include \\\n  more.conf",
        "Include\xa0{folder}/more.conf",
    ],
)
def test_the_file_is_read_at_that_point(write, tmp_path, line):
    write("more.conf", "\ufeffpool_size=2 fm_timeout=2\r\nfm_connections=2 \\")
    text = f"pool_size=1\n{line.format(folder=tmp_path)}\nfm_timeout=3\n"
    assert load_config(write("main", text)) == Config(pool_size=2, fm_timeout=3, fm_connections=2)


def test_every_relative_path_starts_at_the_main_file_and_rules_keep_their_order(write, tmp_path):
    write("a dir/one", "RuleName=b Addrs=1\nInclude two\nlock_file=lock\nInclude empty")
    write("two", "RuleName=c Addrs=1\nInclude empty")
    write("empty", "")
    config = load_config(write("main", 'RuleName=a Addrs=1\nInclude "a dir/one"'))
    assert config.lock_file == tmp_path / "lock"
    assert [rule.name for rule in config.rules] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pool_size=many", "pool_size: bad value"),
        ("fm_mtls_key=/k", "fm_mtls_key: it works only with"),
        ("Include absent", "Include: cannot read"),
        ("Include " + "x" * 300, "Include: cannot read"),
        ("Include .", "it is not a file"),
        ("Include pipe", "it is not a file"),
        ("Include", "name one file"),
        ("Include one two", "name one file"),
        ("Include 'one'", "plain double quotes"),
        ("Include one\u200b", "invisible"),
        ("Include *.conf", "no wildcards"),
        ("Include %c.conf", "cluster's name"),
        ("Include more", "makes a loop"),
        ("Include link-to-main", "makes a loop"),
        ("pool_size=1 Include=one", "a line of its own"),
    ],
)
def test_a_mistake_names_the_included_file_and_its_line(write, tmp_path, line, words):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link-to-main").symlink_to("main")
    more = write("more", f"\n\n{line}\n")
    message = mistake(write("main", "Include more"))
    assert message.startswith(f"{more}:3: ")
    assert words in message


def test_depth_and_number_are_limited(write):
    files = [write(f"{n}", f"Include {n + 1}") for n in range(MAX_INCLUDE_DEPTH + 1)]
    write(f"{MAX_INCLUDE_DEPTH + 1}", "pool_size=7")
    assert load_config(files[1]).pool_size == 7
    assert mistake(files[0]).startswith(f"{files[-1]}:1: Include: files are nested more than")
    for n in range(MAX_INCLUDE_DEPTH + 1):
        write(f"{n}", f"Include {n + 1}\n" * 10)
    assert f"more than {MAX_INCLUDES} files" in mistake(files[1])


@pytest.fixture
def check(capsys):
    def check(*arguments):
        return main(["config", "check", *map(str, arguments)]), "".join(capsys.readouterr())

    return check


def test_check_exits_0_or_78_and_calls_nobody(check, write, make_sim, monkeypatch):
    sim = make_sim()
    settings = sim.settings() | {"hwcoll_num_nodes": 2, "hwcoll_addrs_per_job": 4}
    text = "".join(f"{key}={value}\n" for key, value in settings.items())
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.setenv("SLINGSHOT_CONF", str(file := write("main", text)))
    assert check() == check(file) == check("--config", file) == (0, f"{file} is valid.\n")
    assert check(write("unset", "#fm_url="))[1].endswith("fm_url is not set in slingshot.conf\n")
    assert check(write("empty", "\n"))[0] == 78
    assert check(file.with_name("absent"))[0] == 78
    for line, words in {
        "pool_size=0": "pool_size: bad value",
        "Include empty": "empty is empty; restore it; if it is empty on purpose, write a comment",
        "RuleName=x": "Addrs: rule x lacks it",
        "fm_mtls_ca=/nonexistent": "fm_mtls_ca: cannot read",
        f"fm_mtls_key={sim.pki.issue_client('other').key}": "do not belong together",
    }.items():
        status, output = check(write("draft", text + line))
        assert (status, output.count("\n")) == (78, 1)
        assert words in output
    assert not sim.requests()


def test_check_of_a_temporary_copy(check, write):
    installed, rules = write("etc/main", "Include rules"), write("etc/rules", "RuleName=a Addrs=1")
    copy = write("tmp/source", "Include rules\nRuleName=b Addrs=1")
    status, output = check(copy)
    assert (status, "give its real place with --as" in output) == (78, True)
    assert check(copy, "--as", installed)[0] == 0
    assert check(copy, "--as", installed.with_name("not-yet-there"))[0] == 0
    assert check("--as", installed)[0] == 2

    write("etc/main", "RuleName=first Addrs=1\nInclude rules")
    copy = write("tmp/source", "RuleName=first Addrs=2")
    assert check(copy)[0] == 0
    status, output = check(copy, "--as", rules, "--config", installed)
    assert (status, f"{copy}:1: RuleName" in output) == (78, True)
    status, output = check(copy, "--as", rules.with_name("typo"), "--config", installed)
    assert (status, "does not include" in output) == (78, True)
