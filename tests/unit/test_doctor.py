"""The parts of `doctor` that need no cluster."""

import time
from pathlib import Path

import pytest

from slingshot.admin.doctor.daemons import history_finding
from slingshot.admin.doctor.examine import CHECKS
from slingshot.admin.doctor.rules import hidden_by
from slingshot.config import Address, Config, parse_config
from slingshot.config.live import shared_settings
from slingshot.config.settings import PARSERS
from slingshot.daemon.history import HistoryHealth
from slingshot.errors import SlingshotError
from slingshot.fabric import certificates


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
    manual = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text()
    assert [id for ids in CHECKS.values() for id in ids if f"`{id}`" not in manual] == []


@pytest.mark.parametrize(
    ("earlier", "last", "hiders"),
    [
        (["Partition=a,b"], "Partition=a QOS=q", ["r0"]),
        (["Partition=a", "Partition=b"], "Partition=a,b", ["r0", "r1"]),
        ([""], "User=alice", ["r0"]),
        (["MinNodes=8"], "MinNodes=9 Account=x", ["r0"]),
        (["MinNodes=4"], "", ["r0"]),  # no job below hwcoll_num_nodes asks
        (["MinNodes=5"], "", []),
        (["Partition=a QOS=q"], "Partition=a", []),
        (["Partition=a User=1", "Partition=b User=2"], "Partition=a,b User=1,2", []),
    ],
)
def test_a_rule_is_hidden_only_if_earlier_ones_take_all_its_jobs(earlier, last, hiders):
    lines = [f"RuleName=r{n} {words} Addrs=1" for n, words in enumerate([*earlier, last])]
    config = parse_config("\n".join(["hwcoll_num_nodes=4", *lines]), Path("slingshot.conf"))
    assert hidden_by(config, config.rules[-1]) == hiders


@pytest.mark.parametrize(
    ("history", "status", "words"),
    [
        ({}, "ok", "keeps its history"),
        ({"error": "the disk is full"}, "warning", "grants still work"),
        ({"damaged_files": 1}, "warning", "damaged"),
        ({"is_stored": False}, "info", "only in memory"),
    ],
)
def test_trouble_with_the_history_is_no_failure(history, status, words):
    document = {"history": HistoryHealth(None, 0, 0, True)._asdict() | history}
    finding = history_finding(Address("host", 1), document)
    assert (finding.status, words in finding.detail) == (status, True)


def test_every_key_is_compared_or_may_differ_by_host():
    by_host = {key for key in PARSERS if key.startswith(("fm_", "slurm"))} - {"fm_url"}
    by_host |= {
        "listen",
        "metrics_listen",
        "munge_socket",
        "lock_file",
        "state_dir",
        "history_days",
    }
    assert set(shared_settings(Config())) == {*PARSERS, "rules"} - by_host


def test_rules_are_compared_by_what_they_mean():
    def digest(*lines):
        config = parse_config("\n".join(lines), Path("slingshot.conf"))
        return shared_settings(config)["rules"]

    one, two = "RuleName=one Partition=a,b,c,d Addrs=1", "RuleName=two Addrs=2"
    assert digest(one, two) == digest("# moved", one.replace("a,b,c,d", "D,c,b,a"), two)
    others = [one], [two, one], [one.replace("Partition", "QOS"), two], [f"{one} MaxAddrs=2", two]
    assert digest(one, two) not in [digest(*lines) for lines in others]
