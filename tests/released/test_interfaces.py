"""The released interfaces that can be checked without root, a namespace, MUNGE or Slurm."""

import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import slingshot
import slingshot.probe
import slingshot.sim
from tests.released.facts import CHECKOUT, DATA, assert_json, assert_keeps, json_facts, lines_of
from tests.support.daemon import admin

CONFIG = [line.split() for line in lines_of("config.txt")]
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
    assert issubclass(slingshot.sim.SimulatorError, Exception)
    for error in *errors, slingshot.probe.ProbeError:
        assert issubclass(error, slingshot.SlingshotError)
        assert [other for other in errors if issubclass(error, other)] in ([error], [])
        assert str(error("x", "why") if error is slingshot.Refused else error("why")) == "why"


@pytest.mark.parametrize(
    "code",
    [
        *("not_owner", "not_running", "pool_full", "licensed_only", "impossible", "disabled"),
        *("stock_plugin", "bad_request", "busy"),
    ],
)
def test_a_refusal_code_is_its_documented_string(code):
    refusal = slingshot.Refused(code, "why")
    assert (refusal.code, f"{refusal.code}", str(refusal)) == (code, code, "why")
    assert json.dumps(refusal.code) == f'"{code}"'


def test_collectives_without_a_fabric_manager():
    with slingshot.Collectives(slingshot.Config(hwcoll_num_nodes=2)) as collectives:
        assert collectives.setup_step(1, 0, uid=1000, nodes=1) is None
        assert collectives.step_environment(None) == {}
        with pytest.raises(slingshot.Refused) as disabled:
            collectives.setup_step(1, 0, uid=1000, nodes=2)
        with pytest.raises(slingshot.Refused) as bad:
            collectives.release_job(0)
    assert (disabled.value.code, bad.value.code) == ("disabled", "bad_request")


def test_a_grant_and_its_variables():
    fields = {"name": "c-1", "step": "0", "token": "t", "url": "u", "addrs": 4, "min_nodes": 2}
    variables = {
        "FI_CXI_COLL_JOB_ID": "c-1",
        "FI_CXI_COLL_JOB_STEP_ID": "0",
        "FI_CXI_COLL_MCAST_TOKEN": "t",
        "FI_CXI_COLL_FABRIC_MGR_URL": "u",
        "FI_CXI_HWCOLL_ADDRS_PER_JOB": "4",
        "FI_CXI_HWCOLL_MIN_NODES": "2",
    }
    grant = slingshot.Grant(**fields, cacert="yes")
    assert {name: getattr(grant, name) for name in fields} == fields
    assert slingshot.VARIABLES[:6] == tuple(variables)
    environment = slingshot.Collectives.step_environment(grant)
    assert environment.items() >= (variables | {"FI_CXI_COLL_FABRIC_MGR_CACERT": "yes"}).items()


def settings_of(config):
    return {key: str(getattr(config, key)).removesuffix(".0") for key, _, _ in CONFIG}


def test_configuration_defaults():
    defaults = {key: default for key, default, _ in CONFIG}
    assert settings_of(slingshot.Config()) == defaults
    assert settings_of(slingshot.load_config(DATA / "slingshot.conf")) == defaults


def test_every_configuration_key_is_read(tmp_path, monkeypatch):
    values = {key: value for key, _, value in CONFIG}
    path = tmp_path / "slingshot.conf"
    path.write_text("".join(f"{key}={value}\n" for key, value in values.items()))
    monkeypatch.setenv("SLINGSHOT_CONF", str(path))
    config = slingshot.load_config()
    assert settings_of(config) == values
    assert slingshot.Config(**{key: getattr(config, key) for key in values}) == config


def test_the_released_sample_loads_with_every_example_switched_on(tmp_path):
    path = tmp_path / "slingshot.conf"
    path.write_text(re.sub(r"(?m)^#(?=\w+=)", "", (DATA / "slingshot.conf").read_text()))
    assert slingshot.load_config(path).hwcoll_addrs_per_job == 23


@pytest.mark.parametrize("line", lines_of("commands.txt"), ids=lambda line: line[:30])
def test_command_line(line, tmp_path):
    # An unknown flag keeps the command from running, and is reported only if all else parses.
    words = line.split()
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
    config.write_text("pool_size=many\n")
    assert admin("cleanup", "--config", config).returncode == 78
    assert admin("cleanup", env=os.environ | {"SLINGSHOT_CONF": str(config)}).returncode == 78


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
    assert_keeps("sim-quirks", set(slingshot.sim.QUIRKS))
    common = {"method": "GET", "times": 1, "probability": 0.5}
    error = {"status": 429, "text": "no", "retry_after": 2}
    with slingshot.sim.Simulator(tmp_path, pki=pki) as sim:
        # It raises SimulatorError for a kind, key or choice that it does not know.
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
        with pytest.raises(slingshot.sim.SimulatorError):
            sim.add_fault("drop", size=1)


@pytest.fixture
def steer(tmp_path, pki):
    """Calls a control route of a simulator that `python -m slingshot.sim` runs."""

    def call(route, /, **arguments):
        curl = "curl", "-sS", "--noproxy", "*", "--fail-with-body", "--unix-socket", "control.sock"
        request = f"http://sim/{route}", "-d", json.dumps(arguments)
        return json.loads(subprocess.check_output([*curl, *request], cwd=tmp_path))

    command = sys.executable, "-m", "slingshot.sim", tmp_path
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(json.dumps({"pki": str(pki.directory)}).encode() + b"\n")
        child.stdin.flush()
        assert child.stdout.readline() == b"ready\n"
        yield call
    assert child.returncode == 0


def test_simulator_control_routes_and_the_probe(steer):
    steer(
        "set", delay_ms=1, pool=9, quirks=["paged-list"], server_cert=steer("info")["server_cert"]
    )
    steer("start")
    (record,) = steer("plant", names=["prod-1"], limit=2, steps={"0": [7]})
    task = {
        "FI_CXI_COLL_JOB_ID": "prod-1",
        "FI_CXI_COLL_JOB_STEP_ID": "1",
        "FI_CXI_COLL_MCAST_TOKEN": record["sessionToken"],
        "FI_CXI_COLL_FABRIC_MGR_URL": steer("info")["task_url"] + "/fabric/collectives/multicasts",
    }
    multicast = slingshot.probe.create_multicast(task, macs=["0:00:01"])
    assert steer("jobs")["prod-1"]["jobSteps"] == {"0": [7], "1": [multicast.id]}
    slingshot.probe.delete_multicast(task, multicast.id)
    reports = {route: steer(route) for route in ("info", "settings", "jobs", "requests", "stats")}
    assert_keeps("sim-routes", json_facts(reports))

    steer("add_fault", kind="hang", route="list")
    steer("rotate_secret", new="other", write=False)
    steer("forget", name="prod-1")
    for route in "clear_faults", "expire_tokens", "clear_requests", "reset_stats", "stop":
        steer(route)
    assert (steer("jobs"), steer("requests")) == ({}, [])
