"""`config import`: reading slurm.conf, and writing the same settings to slingshot.conf."""

import json
from pathlib import Path

import pytest

from slingshot.cli.main import main
from slingshot.config import Config, load_config, parse_config

OURS = "fm_url=https://fm/api,hwcoll_addrs_per_job=23,hwcoll_num_nodes=64"
PARAMETERS = f"vnis=1025-32767,job_vni,{OURS},tcs=A:B"
PLAIN = {"fm_url": "https://fm/api", "hwcoll_addrs_per_job": 23, "hwcoll_num_nodes": 64}
PAIR = {"fm_mtls_cert": Path("/c"), "fm_mtls_key": Path("/k")}


@pytest.fixture
def run_import(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "slurm.conf").write_bytes(text.encode())
        words = "--config", tmp_path / "out.conf", "config", "import", tmp_path / "slurm.conf"
        return main([*map(str, words), *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "auth"),
    [
        ("AuthType=auth/slurm", "slurm"),
        ("authtype = slurm # new", "slurm"),
        ("AuthType=auth/munge AuthAltTypes=auth/slurm", "munge"),
        ("#AuthType=auth/slurm", "munge"),
    ],
)
def test_auth_follows_slurms_authtype(run_import, tmp_path, line, auth):
    assert run_import(f"{line}\nSwitchParameters={PARAMETERS}")[0] == 0
    assert load_config(tmp_path / "out.conf") == Config(**PLAIN, auth=(auth,))


@pytest.mark.parametrize(
    ("line", "socket"),
    [
        ("AuthInfo=cred_expire=9,socket=/m,ttl=9", Path("/m")),
        ("AuthInfo=/m", Path("/m")),
        ("AuthInfo=cred_expire=9", None),
        ("AuthInfo=socket=/var/run/munge/munge.socket.2", None),
        ("AuthInfo=socket=/m AuthType=auth/slurm", None),
    ],
)
def test_munges_socket_follows_slurms_authinfo(run_import, tmp_path, line, socket):
    assert run_import(f"{line}\nSwitchParameters={PARAMETERS}")[0] == 0
    assert load_config(tmp_path / "out.conf").munge_socket == socket


@pytest.mark.parametrize(
    "text",
    [
        f"SwitchParameters={PARAMETERS}",
        f"\ufeffClusterName=a\r\nSwitchParameters={PARAMETERS}\r\n",
        f' switchPARAMETERS = "{PARAMETERS}"  # fm_auth=BASIC\n',
        f"SwitchType=switch/hpe_slingshot SwitchParameters={PARAMETERS} KillWait=3\n",
        f"SwitchParameters=vnis=1025-32767,job_vni,\\ # why\n{OURS},\\\ntcs=A:B\n",
        f"SwitchParameters=fm_auth=BASIC\nSwitchParameters={PARAMETERS}\n#SwitchParameters=x\n",
        f"SwitchParameters={PARAMETERS.replace('fm_url', 'FM_URL')},\n",
        f"SwitchParameters=hwcoll_num_nodes=2,{PARAMETERS}\n",
        f'SwitchParameters={PARAMETERS}\nNodeName=n1 Reason="a SwitchParameters=x" Weight=1\n',
    ],
)
def test_reads_slurm_conf_as_slurm_does(run_import, tmp_path, text):
    status, out, _ = run_import(text)
    assert status == 0
    assert load_config(tmp_path / "out.conf") == Config(**PLAIN)
    assert "  SwitchParameters=vnis=1025-32767,job_vni,tcs=A:B\n" in out


@pytest.mark.parametrize(
    ("release", "present", "read"),
    [
        ("22.05", ["net.conf", "sub/net.conf"], "sub/net.conf"),
        ("23.02", ["net.conf", "sub/net.conf"], "net.conf"),
        (None, ["sub/net.conf"], "sub/net.conf"),
        (None, ["net.conf"], "net.conf"),
    ],
)
def test_a_nested_include_starts_where_that_slurm_starts(
    run_import, tmp_path, monkeypatch, release, present, read
):
    monkeypatch.setattr("slingshot.slurm.conf.installed_slurm_release", lambda: release)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/alps.conf").write_text("include net.conf\n")
    for name in present:
        (tmp_path / name).write_text(f"\nSwitchParameters={PARAMETERS}\n")
    _, out, _ = run_import("ClusterName=Alps\nINCLUDE sub/%c.conf\n", "--json")
    document = json.loads(out)
    assert document["source"] == f"{tmp_path}/{read}:2"
    assert document["settings"] == {key: str(value) for key, value in PLAIN.items()}
    assert sorted(document["remove"]) == sorted(PLAIN)


@pytest.mark.parametrize(
    ("extra", "expected", "warning"),
    [
        ("", {}, "the system's store"),
        ("fm_auth=basic", {"fm_auth": "BASIC"}, "certificate"),
        (r"fm_authdir=/a b\#c", {"fm_authdir": Path("/a b#c")}, "certificate"),
        ("fm_authdir_ctld=/c,fm_authdir=/n", {"fm_authdir": Path("/c")}, "fm_authdir_ctld"),
        ("fm_mtls_ca=/ca", {"fm_mtls_ca": Path("/ca")}, "against fm_mtls_ca"),
        ("fm_mtls_cert=/c", {}, "fm_mtls_cert was left out"),
        ("fm_mtls_key=/k,fm_mtls_url=https://m", {}, "fm_mtls_url was left out"),
        ("fm_mtls_cert=/c,fm_mtls_key=/k", PAIR, "the system's store"),
        (
            "fm_mtls_cert=/c,fm_mtls_key=/k,fm_mtls_ca=/ca,fm_mtls_url=https://m/",
            PAIR | {"fm_mtls_ca": Path("/ca"), "fm_mtls_url": "https://m"},
            None,
        ),
        ("hwcoll_num_nodes=0", {"hwcoll_num_nodes": 0}, "no step gets collectives"),
        (
            "hwcoll_addrs_per_job=0",
            {"hwcoll_addrs_per_job": 0, "hwcoll_num_nodes": 0},
            "hwcoll_num_nodes=64 was left out",
        ),
    ],
)
def test_result_means_what_it_meant_to_slurm_or_warns(
    run_import, tmp_path, extra, expected, warning
):
    status, out, err = run_import(f'SwitchParameters="{OURS},{extra}"', "--output", "-")
    assert status == 0
    assert parse_config(out, Path("x")) == Config(**PLAIN | expected)
    assert (warning in err) if warning else ("warning" not in err)
    assert "  SwitchParameters=vnis=1024-65535\n" in err
    assert not (tmp_path / "out.conf").exists()


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("ClusterName=a", 1, "has no fm_url"),
        ("SwitchParameters=vnis=1-9", 1, "slurm.conf:1: SwitchParameters has no fm_url"),
        (f"\nSwitchParameters={OURS},fm_auth=X", 78, 'slurm.conf:2: fm_auth: bad value "X"'),
        (f"SwitchParameters={OURS},fm_authdir", 78, "write fm_authdir=VALUE"),
        (f"SwitchParameters={OURS},fm_authdir=auth", 78, "absolute path"),
        ("SwitchParameters=fm_url=https://me:hunter2@fm", 78, "with no password"),
        ("SwitchParameters=fm_url=http://fm,fm_mtls_cert=/c,fm_mtls_key=/k", 78, "needs TLS"),
        (f"SwitchParameters={OURS},\\\n  fm_auth=BASIC", 78, "fm_auth stands outside"),
        (f"SwitchParameters={OURS}, job_vni", 78, 'from "job_vni" on'),
        ("Include slurm.conf", 78, "includes itself"),
        ("Include gone.conf", 78, "slurm.conf:1: cannot read"),
        ("Include *.conf", 78, "no wildcard"),
        ("Include %c.conf", 78, "ClusterName"),
        ("a\0=\0", 78, "not UTF-8"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(run_import, tmp_path, text, status, message):
    result, _, err = run_import(text)
    assert (result, message in err, "hunter2" in err) == (status, True, False), err
    assert not (tmp_path / "out.conf").exists()


def test_runs_twice_but_never_overwrites(run_import, tmp_path):
    target = tmp_path / "out.conf"
    run_import(f"SwitchParameters={OURS}")
    assert target.stat().st_mode & 0o777 == 0o644
    edited = target.read_text() + "# checked\n"
    target.write_text(edited)
    status, out, _ = run_import(f"SwitchParameters={OURS}")
    assert (status, "already has these settings" in out) == (0, True)
    status, _, err = run_import(f"SwitchParameters={OURS},fm_auth=BASIC")
    assert (status, "left alone" in err, target.read_text()) == (1, True, edited)


@pytest.mark.parametrize(
    ("release", "warns"), [("23.11", True), ("24.05", True), ("24.11", False), (None, False)]
)
def test_warns_of_records_named_by_the_bare_job_id(run_import, monkeypatch, release, warns):
    monkeypatch.setattr("slingshot.admin.install.stock.installed_slurm_release", lambda: release)
    status, _, err = run_import(f"SwitchParameters={PARAMETERS}")
    assert (status, "release --record JOB --force" in err) == (0, warns)
