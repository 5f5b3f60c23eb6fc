"""The released interfaces that can be checked without root, a namespace, MUNGE or Slurm."""

import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import slingshot
import slingshot.probe
import slingshot.sim
from tests.released.facts import CHECKOUT, DATA, assert_json, assert_keeps, lines_of
from tests.support.daemon import ADMIN, admin

CONFIG = [line.split() for line in lines_of("config.txt")]
DAEMON = "--server a:1,b:2 --auth slurm --munge-socket /m --daemon-user slurm"
QUIRKS = """duplicate-200 deleted-name-409 pool-full-400 delete-missing-200 patch-noop-304
    paged-list error-detail expired-403 expired-html"""
SAMPLES = {"0.1.0": DATA / "0.1.0/slingshot.conf", "0.2.0": DATA / "slingshot.conf"}
PYTHON_NAMES = sorted(
    {
        line.replace("SIMULATOR", simulator)
        for line in lines_of("python.txt")
        for simulator in ("Simulator", "SimulatorProcess")
    }
)


def assert_takes_the_same_calls(today, released):
    names = list(today.parameters)
    for position, (name, old) in enumerate(released.parameters.items()):
        if old.kind is old.VAR_KEYWORD:
            assert any(new.kind is old.kind for new in today.parameters.values())
            continue
        new = today.parameters[name]
        assert new.kind in (old.kind, old.POSITIONAL_OR_KEYWORD), name
        assert old.kind is old.KEYWORD_ONLY or names.index(name) == position, name
        assert old.default in (old.empty, new.default), name
    required = [
        name
        for name, old in released.parameters.items()
        if old.default is old.empty and old.kind is not old.VAR_KEYWORD
    ]
    today.bind(**dict.fromkeys(required))


@pytest.mark.parametrize("line", PYTHON_NAMES, ids=lambda line: line.partition("(")[0])
def test_python_name(line):
    name, called, parameters = line.removesuffix(")").partition("(")
    found = pkgutil.resolve_name(name)
    module, attribute = name.split(":")
    if module in ("slingshot", "slingshot.sim") and re.fullmatch(r"[A-Za-z]\w*", attribute):
        assert attribute in sys.modules[module].__all__
    if called:
        today = inspect.signature(found)
        without_self = [each for each in today.parameters.values() if each.name != "self"]
        released = inspect.signature(eval(f"lambda {parameters}: None"))
        assert_takes_the_same_calls(today.replace(parameters=without_self), released)


def test_exception_hierarchy():
    errors = slingshot.ConfigError, slingshot.Refused, slingshot.TryAgain
    assert issubclass(slingshot.SlingshotError, Exception)
    for error in errors:
        assert issubclass(error, slingshot.SlingshotError)
        assert [other for other in errors if issubclass(error, other)] == [error]


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "slingshot.conf").write_text(text)
        return slingshot.load_config(tmp_path / "slingshot.conf")

    return load


def test_collectives_without_a_fabric_manager(load):
    with slingshot.Collectives(load("hwcoll_num_nodes=2")) as collectives:
        assert collectives.setup_step(1, 0, uid=1000, nodes=1) is None
        assert collectives.step_environment(None) == {}
        with pytest.raises(slingshot.Refused) as disabled:
            collectives.setup_step(1, 0, uid=1000, nodes=2)
        with pytest.raises(slingshot.Refused) as bad:
            collectives.release_job(0)
    for refusal, code in (disabled.value, "disabled"), (bad.value, "bad_request"):
        assert refusal.code == f"{refusal.code}" == json.loads(json.dumps(refusal.code)) == code


def settings_of(config):
    values = {key: getattr(config, key) for key, _, _ in CONFIG} | {"auth": ",".join(config.auth)}
    return {key: str(value).removesuffix(".0") for key, value in values.items()}


def test_configuration_defaults(load):
    defaults = {key: default for key, default, _ in CONFIG}
    for text in "", *(sample.read_text() for sample in SAMPLES.values()):
        assert settings_of(load(text)) == defaults


def test_every_configuration_key_is_read(tmp_path, monkeypatch):
    values = {key: value for key, _, value in CONFIG}
    path = tmp_path / "slingshot.conf"
    path.write_text("".join(f"{key}={value}\n" for key, value in values.items()))
    monkeypatch.setenv("SLINGSHOT_CONF", str(path))
    assert settings_of(slingshot.load_config()) == values


@pytest.mark.parametrize("release", SAMPLES)
def test_a_released_sample_loads_with_every_example_switched_on(load, release):
    text = re.sub(r"(?m)^#(?=\w+=)", "", SAMPLES[release].read_text())
    assert load(text).hwcoll_addrs_per_job == 23


def test_the_syntax_of_slingshot_conf(load, tmp_path):
    (tmp_path / "more.conf").write_text("pool_size=7\nfm_mtls_ca=ca.crt\n")
    lines = [
        "pool_size=5",
        "Include more.conf",
        "HWCOLL_Num_Nodes = 3  # a comment",
        "hwcoll_addrs_per_job=\\\n2",
        r'lock_file="/run/a b\#c"',
        "fm_timeout=1",
        "fm_timeout=",
    ]
    expected = {
        "pool_size": "7",
        "fm_mtls_ca": f"{tmp_path}/ca.crt",
        "hwcoll_num_nodes": "3",
        "hwcoll_addrs_per_job": "2",
        "lock_file": "/run/a b#c",
        "fm_timeout": "10",
    }
    assert settings_of(load("\n".join(lines))).items() >= expected.items()


def test_plan_json_and_each_key_of_a_rule(tmp_path):
    (tmp_path / "conf").write_text(
        "hwcoll_num_nodes=2\nhwcoll_addrs_per_job=2\npool_size=20\n"
        "RuleName=none Partition=debug Addrs=0\n"
        "RuleName=all Partition=gpu,main QOS=high Account=bio User=ada MinNodes=8"
        " Addrs=10 MaxAddrs=12\n"
    )
    jobs = [
        "8|main|high|bio|ada",  # each of the next five misses one condition
        "4|main|high|bio|ada",
        "8|other|high|bio|ada",
        "8|main|low|bio|ada",
        "8|main|high|art|ada",
        "8|main|high|bio|bob",
        "8|debug|high|bio|ada",
        "2|main|high|bio|ada",  # the pool is full by now
    ]
    rows = (f"{number}|1772359200|1772362800|{job}\n" for number, job in enumerate(jobs, 1))
    sacct = "JobID|Start|End|NNodes|Partition|QOS|Account|User\n" + "".join(rows)
    result = admin("plan", "--config", tmp_path / "conf", "--sacct", "-", "--json", input=sacct)
    document = assert_json("plan", result)
    jobs = {outcome: counts["jobs"] for outcome, counts in document["outcomes"].items()}
    assert (jobs["served"], jobs["no_quota"], jobs["refused"]) == (6, 1, 1)
    assert document["peak_addresses"] == 20


def test_report_json_of_a_history_with_samples(tmp_path):
    copy = shutil.copy(CHECKOUT / "tests/data/history-v1.db", tmp_path)
    jobs = assert_json("report-sampled", admin("report", "--history", copy, "--json"))["jobs"]
    assert [jobs[key] for key in ("asked", "granted", "used", "unused")] == [4, 3, 1, 1]


@pytest.mark.parametrize("line", lines_of("commands.txt"), ids=lambda line: line[:40])
def test_command_line(line, tmp_path):
    # An unknown flag keeps the command from running, and is reported only if all else parses.
    words = line.replace("DAEMON", DAEMON).split()
    words.insert(words.index("--") if "--" in words else len(words), "--unknown")
    result = admin(*words, cwd=tmp_path)
    assert result.stderr.endswith("unrecognized arguments: --unknown\n")
    assert result.returncode == 2


@pytest.mark.parametrize(
    ("command", "defaults"),
    [
        ("doctor", {"--timeout": "15", "--jobs-per-node": "1"}),
        ("verify", {"--wait": "120", "--timeout": "60", "--vni": "1"}),
        ("sim", {"--host": "127.0.0.1", "--pool": "4086"}),
    ],
)
def test_the_defaults_that_help_states(command, defaults):
    entries = re.split(r"\n  (?=-)", admin(command, "--help").stdout)
    words = {entry.split()[0]: re.findall(r"[\d.]+", entry) for entry in entries}
    for flag, default in defaults.items():
        assert default in words[flag]


def test_the_console_script():
    scripts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]
    assert callable(pkgutil.resolve_name(scripts["slingshot-admin"]))
    # An editable install keeps the script that it was made with.
    assert callable(pkgutil.resolve_name("slingshot.cli.main:main"))
    script = Path(sysconfig.get_path("scripts"), "slingshot-admin")
    version = subprocess.check_output([script, "--version"], text=True)
    assert version == f"slingshot-admin {slingshot.__version__}\n"


def test_exit_codes(tmp_path):
    config = tmp_path / "slingshot.conf"
    assert admin("--help").returncode == 0
    assert admin("no-such-command").returncode == 2
    assert admin("--config", config, "cleanup").returncode == 78
    config.write_text("pool_size=9\n")
    assert admin("config", "check", config).returncode == 0
    config.write_text("pool_size=many\n")
    assert admin("config", "check", config).returncode == 78
    assert admin("cleanup", "--config", config).returncode == 78
    assert admin("cleanup", env=os.environ | {"SLINGSHOT_CONF": str(config)}).returncode == 78


def test_alert_names():
    rules = (CHECKOUT / "slurm-conf/slingshot-alerts.yml").read_text()
    assert_keeps("alerts", re.findall(r"- alert: (\w+)", rules))


def test_the_c_header():
    (header,) = (CHECKOUT / "csrc").rglob("slingshot_client.h")
    compile_only = ["cc", "-std=c11", "-Werror", "-fsyntax-only", f"-I{header.parent}"]
    subprocess.run([*compile_only, DATA / "client.c"], check=True)


def test_config_import_json(tmp_path):
    source = tmp_path / "slurm.conf"
    ours = "fm_url=https://fm/api,hwcoll_addrs_per_job=23,hwcoll_num_nodes=64"
    source.write_text(f"SwitchParameters=job_vni,{ours}\n")
    result = admin("config", "import", source, "--output", tmp_path / "out.conf", "--json")
    assert_json("config-import", result)


def test_simulator_quirks_and_faults(tmp_path, pki):
    common = {"method": "GET", "times": 1, "probability": 0.5, "name": "prod-1"}
    error = {"status": 429, "text": "no", "retry_after": 2}
    with slingshot.sim.Simulator(tmp_path, pki=pki) as sim:
        # It raises an error for a quirk, kind, key or choice that it does not know.
        sim.quirks = QUIRKS.split()
        assert sim.quirks == set(QUIRKS.split())
        for style in "message", "detail", "html", "empty":
            sim.add_fault("status", style=style, **error, **common)
            sim.add_fault("lost", style=style, **error, **common)
        for route in "job", "list", "token", "multicast":
            sim.add_fault("drop", route=route, **common)
        sim.add_fault("hang", act_first=True, **common)
        sim.add_fault("slow", delay_ms=1, act_first=True, **common)
        sim.add_fault("raw", body="{", status=200, **common)
        sim.add_fault("no_token", **common)
        sim.add_fault("oversized", size=1, **common)
        sim.add_fault("redirect", location="/", status=307, **common)
        with pytest.raises(Exception, match="size"):
            sim.add_fault("drop", size=1)


@pytest.fixture
def steer(tmp_path):
    """Calls a control route of a simulator that `slingshot-admin sim` runs."""

    def call(route, /, **arguments):
        curl = "curl", "-sS", "--noproxy", "*", "--fail-with-body", "--unix-socket", "control.sock"
        request = f"http://sim/{route}", "-d", json.dumps(arguments)
        return json.loads(subprocess.check_output([*curl, *request], cwd=tmp_path))

    with subprocess.Popen([*ADMIN, "sim", tmp_path], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield call
        finally:
            child.terminate()
            child.communicate()
    assert child.returncode == 0


def test_simulator_control_routes_and_the_probe(steer, tmp_path):
    certificate = steer("info")["server_cert"]
    steer("set", delay_ms=1, pool=9, quirks=["paged-list"], server_cert=certificate)
    steer("plant", names=["prod-1"], limit=2, steps={"0": [7]})
    url = steer("settings")["fm_url"]
    assert slingshot.load_config(tmp_path / "slingshot.conf").fm_url == url
    task = {
        "FI_CXI_COLL_JOB_ID": "prod-1",
        "FI_CXI_COLL_JOB_STEP_ID": "1",
        "FI_CXI_COLL_MCAST_TOKEN": steer("jobs")["prod-1"]["sessionToken"],
        "FI_CXI_COLL_FABRIC_MGR_URL": f"{url}/fabric/collectives/multicasts",
    }
    slingshot.probe.create_multicast(task, macs=["0:00:01"])
    (address,) = steer("jobs")["prod-1"]["jobSteps"]["1"]
    slingshot.probe.delete_multicast(task, address)
    assert steer("jobs")["prod-1"]["jobSteps"] == {"0": [7], "1": []}
    assert len(steer("requests")) == 2
    assert steer("stats")

    steer("add_fault", kind="hang", route="list")
    steer("rotate_secret", new="other", write=False)
    steer("forget", name="prod-1")
    for route in "clear_faults", "expire_tokens", "silence_connections", "stop", "start":
        steer(route)
    steer("clear_requests")
    steer("reset_stats")
    assert (steer("jobs"), steer("requests")) == ({}, [])
