"""The plugin's parser in C, and the commands' parser in Python, on one table of cases."""

import subprocess

import pytest

from slingshot.config import Address
from slingshot.errors import ConfigError, UsageError
from slingshot.protocol.discovery import Overrides, find, server_option
from slingshot.slurm import plugstack
from tests.c.toolchain import COMMON, SPANK, compile_program

SERVERS = ["a:1", "a.b-c_d:65535,[fe80::1%eth0]:2", "", "a", "a:", ":1", "a:0", "a:65536", "a:1,"]
SERVERS += ["::1:80", "[::1]", "[]:1", "http://a:1", "é:1", "a:01", "h" * 255 + ":1"]
SERVERS += ["h" * 256 + ":1", ",".join(["a:1"] * 8), ",".join(["a:1"] * 9)]
SERVERS += [f"a:{'0' * zeros}1" for zeros in (261, 262)]
NUMBERS = ["", "0", "1", "02", "-1", "+2", "2x", "\u0663", "600000", "600001", "4294967295"]
NUMBERS += ["4294967296", "00000000002", "0" * 5000 + "2"]
WORDS = [f"{key}={number}" for key in ("min_nodes", "timeout_ms") for number in NUMBERS]
WORDS += [f"require_wait={number}" for number in (*NUMBERS, "000", "86400", "86401", "5m")]
WORDS += [f"munge_socket={path}" for path in ("", "m", "/" + "m" * 106, "/" + "m" * 107)]
WORDS += [f"daemon_user={user}" for user in ("", "0", "é", "u" * 255, "u" * 256, "a\x1b")]
WORDS += [f"daemon_user={user}" for user in ("a\x9b", "a\xadb", "\udcff", "é" * 128)]
WORDS += ["default=auto", "default=off", "default=OFF", "default", "Min_nodes=2", "server=b:1"]
WORDS += [f"auth={auth}" for auth in ("munge", "slurm", "", "Slurm", "munge,slurm", "auth/slurm")]
LINES = [[], *([f"server={text}"] for text in SERVERS), *(["server=a:1", w] for w in WORDS)]
LINES += [["oops", "min_nodes=8", "default=off"], ["server=a:1", "min_nodes=x", "min_nodes=8"]]


@pytest.fixture(scope="module")
def read_in_c(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    driver = compile_program(folder, "parser_driver", COMMON / "settings.c", SPANK / "carrier.c")

    def read(*words):
        output = subprocess.check_output([driver, "settings", *words]).decode()
        return dict(line.split("=", 1) for line in output.splitlines())

    return read


@pytest.mark.parametrize("words", LINES, ids=lambda words: ascii(" ".join(words))[:50])
def test_both_parsers_read_the_same(read_in_c, words):
    c, python = read_in_c(*words), plugstack.parse_arguments(words)
    assert bool(python.problems) == bool(c["problem"])
    assert " ".join(f"{host}/{port}" for host, port in python.server) == c["addresses"]
    assert (python.min_nodes, python.default) == (int(c["min_nodes"]), c["default"])
    assert str(python.munge_socket or "") == c["munge_socket"]
    assert (python.auth, python.require_wait) == (c["auth"], int(c["require_wait"]))
    # The C client fills in these two defaults later.
    assert python.timeout_ms == (int(c["timeout_ms"]) or int(c["default_timeout_ms"]))
    assert python.daemon_user == (c["daemon_user"] or "slurm")


@pytest.mark.parametrize("text", SERVERS, ids=lambda text: ascii(text)[:50])
def test_the_server_option_takes_what_the_plugin_takes(read_in_c, text):
    if read_in_c(f"server={text}")["problem"]:
        with pytest.raises(UsageError, match="--server: bad value"):
            server_option(text)
    else:
        assert server_option(text) == plugstack.parse_arguments([f"server={text}"]).server


def test_auth_slurm_wins_over_a_munge_socket_in_either_order(read_in_c):
    words = "auth=slurm", "munge_socket=/m"
    assert read_in_c(*words)["auth"] == read_in_c(*reversed(words))["auth"] == "slurm"


def test_commands_find_a_link_local_daemon_and_refuse_nine(tmp_path, monkeypatch):
    conf = tmp_path / "plugstack.conf"
    (slurm_conf := conf.with_name("slurm.conf")).write_text(f"PlugStackConfig={conf}\n")
    monkeypatch.setenv("SLURM_CONF", str(slurm_conf))
    conf.write_text("optional spank_slingshot.so server=[fe80::1%eth0]:6825")
    assert find(Overrides()).server == (Address("fe80::1%eth0", 6825),)
    conf.write_text(f"optional spank_slingshot.so server={','.join(['a:1'] * 9)}")
    with pytest.raises(ConfigError, match=r"plugstack\.conf:1: server: .*; list at most 8 servers"):
        find(Overrides())
    assert find(Overrides(server="b:2")).server == (Address("b", 2),)
