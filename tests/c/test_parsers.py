"""The plugin's arguments, and the carrier that slurmstepd reads as root."""

import subprocess

import pytest

from tests.c.fake_daemon import lines
from tests.c.toolchain import COMMON, SPANK, compile_program

CARRIER = {
    "v": 1,
    "verdict": "granted",
    "name": "prod-7",
    "token": "a=b c,é",
    "url": "https://fm.example/x",
    "cacert": "",
    "addrs": 4,
    "min_nodes": 2,
}
LONGEST = {"name": 128, "token": 4096, "url": 1024, "cacert": 1024}


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    driver = compile_program(
        tmp_path_factory.mktemp("c"), "parser_driver", COMMON / "settings.c", SPANK / "carrier.c"
    )
    return lambda *arguments: subprocess.check_output([driver, *arguments])


@pytest.fixture
def settings(parse):
    def read(*arguments):
        output = parse("settings", *arguments).decode()
        return dict(line.split("=", 1) for line in output.splitlines())

    return read


def test_every_argument_is_read(settings):
    given = {
        "server": "ctl-1.example:6830,[fe80::1%eth0]:1,10.0.0.1:65535",
        "min_nodes": "16",
        "munge_socket": "/run/m.sock",
        "timeout_ms": "500",
        "default": "off",
        "daemon_user": "hwcoll",
    }
    read = settings(*(f"{key}={value}" for key, value in given.items()))
    assert read.items() >= (given | {"problem": ""}).items()


def test_without_min_nodes_the_daemon_decides(settings):
    read = settings("server=a:1")
    assert (read["min_nodes"], read["default"], read["problem"]) == ("1", "auto", "")


def test_server_is_needed(settings):
    assert settings("min_nodes=2")["problem"] == "missing argument server=HOST:PORT"


@pytest.mark.parametrize(
    "argument",
    [
        *(f"server={v}" for v in ["", "a", "a:", ":1", "a:0", "a:65536", "a:1,", "a:1,,b:2"]),
        *(f"server={v}" for v in ["::1:80", "[::1]", "[::1:80", "[]:1", "http://a:1", "a:1x"]),
        "server=" + ",".join(["a:1"] * 9),
        "server=" + "h" * 256 + ":1",
        "server=" + "h" * 5000 + ":1",
        *(f"min_nodes={value}" for value in ["", "0", "-1", "+2", "2x", "4294967296"]),
        *(f"timeout_ms={value}" for value in ["0", "3s", "600001"]),
        "munge_socket=relative",
        "munge_socket=/" + "m" * 107,
        "default=require",
        "daemon_user=",
        "minnodes=2",
        "server",
    ],
    ids=lambda argument: argument[:30],
)
def test_bad_argument_is_named(settings, argument):
    problem = settings(argument, "other=1")["problem"]
    assert problem.startswith(f'bad argument "{argument[:127]}": ')


def test_repeated_argument_is_not_silently_dropped(settings):
    assert "only once" in settings("server=a:1", "server=b:1")["problem"]


def test_good_arguments_count_beside_a_bad_one(settings):
    read = settings("\x1b[2Joops", "min_nodes=8", "default=off")
    assert (read["min_nodes"], read["default"]) == ("8", "off")
    assert read["problem"].startswith('bad argument "[2Joops"')


@pytest.mark.parametrize(
    "fields",
    [
        CARRIER,
        CARRIER | {k: "x" * n for k, n in LONGEST.items()} | {"addrs": 2**32 - 1},
        {"v": 1, "verdict": "fail"},
        {"v": 1, "verdict": "stock"},
    ],
)
def test_good_carrier_arrives_whole(parse, fields):
    assert parse("carrier", lines(fields)) == lines(fields)


def test_carrier_from_a_newer_srun_may_have_more_keys(parse):
    assert parse("carrier", lines(CARRIER | {"future": "x"})) == lines(CARRIER)


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"granted",
        lines(CARRIER)[:-1],
        lines(CARRIER) + b"token=second\n",
        lines(CARRIER) + b"cacert=/second\n",
        lines(CARRIER) + b"LD_PRELOAD=/x\n",
        lines(CARRIER).replace(b"prod", b"\xff"),
        lines(CARRIER | {"padding": "x" * 100_000}),
        *(lines(CARRIER | {key: None}) for key in CARRIER if key != "cacert"),
        *(lines(CARRIER | {key: "x" * (size + 1)}) for key, size in LONGEST.items()),
        *(lines(CARRIER | {"token": token}) for token in ["", "a\tb", "a\x7f", "a\u009b"]),
        *(lines(CARRIER | {"addrs": addrs}) for addrs in ["", -1, 2**32, "4 "]),
        lines(CARRIER | {"v": 2}),
    ],
    ids=lambda _: "",
)
def test_bad_carrier_gives_nothing(parse, text):
    assert parse("carrier", text) == b"v=1\nverdict=without\n"
