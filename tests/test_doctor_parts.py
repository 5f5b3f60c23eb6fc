"""The parts of doctor that need no cluster."""

import subprocess
import time
from pathlib import Path

import pytest

from slingshot import certificates
from slingshot.doctor import arguments
from slingshot.doctor.examine import CHECKS
from slingshot.errors import SlingshotError
from tests.c.toolchain import SPANK, compile_program

SERVERS = ["a:1", "a.b-c_d:65535,[fe80::1%eth0]:2", "", "a", "a:", ":1", "a:0", "a:65536", "a:1,"]
SERVERS += ["::1:80", "[::1]", "[]:1", "http://a:1", "é:1", "a:01", "h" * 255 + ":1"]
SERVERS += ["h" * 256 + ":1", ",".join(["a:1"] * 8), ",".join(["a:1"] * 9)]
NUMBERS = ["", "0", "1", "02", "-1", "+2", "2x", "\u0663", "600000", "600001", "4294967295"]
NUMBERS += ["4294967296", "00000000002"]
WORDS = [f"{key}={number}" for key in ("min_nodes", "timeout_ms") for number in NUMBERS]
WORDS += [f"munge_socket={path}" for path in ("", "m", "/" + "m" * 106, "/" + "m" * 107)]
WORDS += [f"daemon_user={user}" for user in ("", "0", "é", "u" * 255, "u" * 256, "a\x1b")]
WORDS += ["default=auto", "default=off", "default=OFF", "default", "Min_nodes=2", "server=b:1"]


def test_arguments_are_judged_as_the_plugin_judges_them(tmp_path):
    driver = compile_program(tmp_path, "parser_driver", SPANK / "settings.c", SPANK / "carrier.c")
    lines = [[], *([f"server={text}"] for text in SERVERS), *(["server=a:1", w] for w in WORDS)]
    verdicts = [
        (line, subprocess.check_output([driver, "settings", *line]).endswith(b"problem=\n"))
        for line in lines
    ]
    assert [(line, not arguments.problems(line)) for line in lines] == verdicts


def test_expiry_is_the_earliest_in_the_file(pki, tmp_path):
    cert, key = pki.issue_client("soon", days=2)
    bundle = tmp_path / "bundle.pem"
    bundle.write_bytes(key.read_bytes() + pki.ca.read_bytes() + cert.read_bytes())
    assert certificates.expiry(bundle) == pytest.approx(time.time() + 2 * 86400, abs=3600)


def test_unreadable_certificate_is_named(pki, tmp_path):
    (tmp_path / "cut").write_bytes(pki.ca.read_bytes()[:300])
    for path in tmp_path / "cut", tmp_path / "missing", tmp_path, pki.ca_key:
        with pytest.raises(SlingshotError, match=str(path)):
            certificates.expiry(path)


def test_every_check_is_documented():
    manual = (Path(__file__).parents[1] / "docs/troubleshooting.md").read_text()
    assert [id for ids in CHECKS.values() for id in ids if f"`{id}`" not in manual] == []
