import dataclasses
from pathlib import Path

import pytest

from slingshot import Config, ConfigError, load_config
from slingshot.config import Address
from slingshot.config.reader import config_text, parse_config
from slingshot.config.settings import PARSERS
from tests.support.daemon import admin

CLEAN = """\
fm_url=https://fm.example:8443/apis/fabric-manager
fm_auth=BASIC
fm_authdir=/etc/fm auth
hwcoll_addrs_per_job=4
hwcoll_num_nodes=64
listen=[::1]:7000
""".replace("/etc/fm auth", '"/etc/fm auth"')

EXPECTED = Config(
    fm_url="https://fm.example:8443/apis/fabric-manager",
    fm_auth="BASIC",
    fm_authdir=Path("/etc/fm auth"),
    hwcoll_addrs_per_job=4,
    hwcoll_num_nodes=64,
    listen=Address("::1", 7000),
)

SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte order mark": "\ufeff" + CLEAN,
    "letter case": CLEAN.replace("fm_", "FM_").replace("BASIC", "basic").replace("https", "HTTPS"),
    "quotes": CLEAN.replace("=4", '="4"').replace("=BASIC", '=" BASIC "'),
    "blanks": "\n\t " + CLEAN.replace("=", " \t= ").replace("\n", "  \n\n "),
    "no-break spaces": CLEAN.replace("=", "\xa0=\xa0"),
    "trailing slash": CLEAN.replace("manager", "manager//"),
    "comments": "# fm_url=no\n" + CLEAN.replace("\n", " # why\n"),
    "no last newline": CLEAN.rstrip(),
    "continuation": CLEAN.replace("/apis", "\\\n/apis"),
    "one line": CLEAN.replace("\n", " "),
    "last value wins": "hwcoll_num_nodes=2\n" + CLEAN,
    "empty value": CLEAN + "task_cacert=yes\ntask_cacert=\n",
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "slingshot.conf"


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_file_reads_the_same_however_it_was_saved(file, text):
    file.write_bytes(text.encode())
    assert load_config(file) == EXPECTED


def test_comment_in_another_encoding_is_harmless(file):
    file.write_bytes("# Zürich\n".encode("latin-1") + CLEAN.encode())
    assert load_config(file) == EXPECTED


def test_relative_path_starts_at_the_files_folder_and_may_hold_an_escaped_hash(file):
    file.write_text("fm_mtls_ca=pki/ca\\#1.pem")
    assert load_config(file).fm_mtls_ca == file.parent / "pki/ca#1.pem"


def test_every_setting_has_a_key():
    assert [*PARSERS, "rules"] == [field.name for field in dataclasses.fields(Config)]


@pytest.mark.parametrize(
    ("line", "key", "remedy"),
    [
        ("fm_urll=https://fm", "fm_urll", "did you mean fm_url?"),
        ("colour=red", "colour", "use one of fm_url"),
        ("fm_url=fm.example", "fm_url", "https://HOST"),
        ("fm_url=https://fm:99999", "fm_url", "port from 1 to 65535"),
        ("fm_url=https://fm/?x=1", "fm_url", "no password or query"),
        ("fm_url=https://fm,fm_auth=BASIC", "fm_url", "line of its own"),
        ("fm_url='https://fm'", "fm_url", "double quotes"),
        ('fm_url="https://fm', "fm_url", "write Key=Value"),
        ("fm_url: https://fm", "fm_url", "write Key=Value"),
        ("fm_authdir=/etc/fm auth", "fm_authdir", "double quotes"),
        ("fm_authdir=/etc/fm\u200b", "fm_authdir", "invisible"),
        ("fm_auth=kerberos", "fm_auth", "OAUTH, BASIC or NONE"),
        ("fm_auth=NONE", "fm_auth", "set fm_mtls_cert"),
        ("fm_mtls_cert=/c", "fm_mtls_cert", "fm_mtls_key"),
        ("fm_mtls_key=/k", "fm_mtls_key", "fm_mtls_cert"),
        ("fm_mtls_url=https://fm", "fm_mtls_url", "set fm_mtls_cert"),
        ("fm_url=http://fm fm_mtls_cert=/c fm_mtls_key=/k", "fm_url", "https://"),
        ("hwcoll_num_nodes=-1", "hwcoll_num_nodes", "whole number"),
        ("hwcoll_num_nodes=1,024", "hwcoll_num_nodes", "whole number"),
        ("hwcoll_num_nodes=٤", "hwcoll_num_nodes", "whole number"),
        ("hwcoll_num_nodes=2 hwcoll_addrs_per_job=0", "hwcoll_num_nodes", "hwcoll_addrs_per_job"),
        ("cleanup_period=30s", "cleanup_period", "no unit"),
        ("cleanup_period=0", "cleanup_period", "from 0.1"),
        ("cleanup_period=nan", "cleanup_period", "number of seconds"),
        ("listen=ctl1..example:6825", "listen", "HOST:PORT"),
        ("slurmrestd_url=http://a..b", "slurmrestd_url", "https://HOST"),
        ("listen=6825", "listen", "HOST:PORT"),
        ("fm_verify=maybe", "fm_verify", "yes or no"),
        ("task_cacert=ca.pem", "task_cacert", "absolute path"),
        ("slurmrestd_url=http://ctl:6820", "slurmrestd_url", "slurmrestd_token_file"),
    ],
)
def test_mistake_is_named_with_file_line_key_and_remedy(file, line, key, remedy):
    file.write_text(f"{CLEAN}\n{line}\n")
    with pytest.raises(ConfigError) as caught:
        load_config(file)
    assert str(caught.value).startswith(f"{file}:8: {key}: ")
    assert remedy in str(caught.value)


def test_password_in_a_url_is_not_repeated(file):
    file.write_text("fm_url=https://cxi:hunter2@fm")
    with pytest.raises(ConfigError, match="no password") as caught:
        load_config(file)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("command", ["serve", "cleanup"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, ": No such file or directory; name the file with --config"),
        (b"\nfm_auht=BASIC", ":2: fm_auht: unknown key; did you mean fm_auth?"),
        (CLEAN.encode("utf-16"), ":1: this is not UTF-8 text"),
        (CLEAN.encode(), ":3: fm_authdir: cannot read /etc/fm auth/passwd"),
    ],
    ids=["missing", "typo", "utf-16", "no secret"],
)
def test_command_exits_78_with_one_line(file, command, content, words):
    if content:
        file.write_bytes(content)
    result = admin("--config", file, command)
    assert (result.returncode, result.stdout) == (78, "")
    (line,) = result.stderr.splitlines()
    assert f"{file}{words}" in line


def test_option_comes_before_the_environment(file, tmp_path):
    file.write_text("")
    broken = {"SLINGSHOT_CONF": str(tmp_path / "absent")}
    assert admin("cleanup", env=broken).returncode == 78
    assert admin("--config", file, "cleanup", env=broken).returncode == 0
    assert admin("cleanup", "--config", file, env=broken).returncode == 0


@pytest.mark.parametrize("arguments", [[], ["sweep"], ["cleanup", "--force"]])
def test_wrong_usage_exits_2(arguments):
    result = admin(*arguments)
    assert (result.returncode, result.stderr[:6]) == (2, "usage:")


def test_written_settings_are_read_back_whatever_their_paths_hold(tmp_path):
    paths = {"lock_file": tmp_path / "run #2/lock", "munge_socket": tmp_path / "a#b"}
    config = parse_config(config_text(paths), tmp_path / "slingshot.conf")
    assert (config.lock_file, config.munge_socket) == tuple(paths.values())
