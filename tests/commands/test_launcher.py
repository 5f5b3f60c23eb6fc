"""The `slingshot-admin` that `install` writes, under environments that break a Python script."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from slingshot import VARIABLES
from slingshot.admin.install.launcher import compile_launcher
from tests.support.samples import write_admin


@pytest.fixture(scope="module")
def launcher(make_public_dir):
    home = make_public_dir()
    install = write_admin(home), "--config", home / "none", "install", "--prefix", home
    subprocess.run(install, check=True)
    return home / "bin/slingshot-admin"


@pytest.fixture(scope="module")
def hostile(make_public_dir):
    """What a user's modules might set: another Python, and libraries that are not the system's."""
    folder = make_public_dir()
    for module in "argparse", "sitecustomize", "slingshot":
        (folder / f"{module}.py").write_text("raise SystemExit('the wrong module')")
    empty = "cc", "-shared", "-x", "c", "/dev/null", "-o"
    for library in "libcrypto.so.3", "libz.so.1":
        subprocess.run([*empty, folder / library], check=True)
    names = "PYTHONHOME", "PYTHONPATH", "PYTHONEXECUTABLE", "LD_LIBRARY_PATH", "OPENSSL_CONF"
    return dict.fromkeys(names, str(folder))


def environment_of(output):
    return dict(entry.split("=", 1) for entry in output.split("\0")[:-1])


@pytest.mark.parametrize("locale", [{}, {"LANG": "C"}, {"LC_CTYPE": "C"}, {"LANG": "xx_YY"}])
def test_the_command_gets_its_callers_environment_exactly(launcher, hostile, locale):
    odd = {"BASH_FUNC_module%%": "() { :\n}", "LATIN": "\udce9", "SLINGSHOT_ASIDE_LD_X": "mine"}
    env = hostile | locale | odd | {"SLURM_JOB_ID": "7", "PYTHONINSPECT": "1"}
    command = launcher, "run", "--hwcoll=off", "--", "/usr/bin/env", "-0"
    result = subprocess.run(
        command, env=env, cwd=hostile["PYTHONPATH"], capture_output=True, errors="surrogateescape"
    )
    assert (result.returncode, result.stderr) == (0, "")
    chosen = {"SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll": "off"}
    assert environment_of(result.stdout) == env | chosen


@pytest.mark.slurm
def test_a_granted_command_gains_only_our_variables(site, launcher, hostile):
    site.start_daemon()
    env = hostile | {"SLURM_JOB_ID": str(site.allocate()), "LANG": "C"}
    before = environment_of(site.run("env", "-0", env=env).stdout)
    after = environment_of(site.run(launcher, "run", "--", "env", "-0", env=env).stdout)
    assert all(after.pop(name) for name in VARIABLES)
    assert after == before


def test_a_library_path_that_python_needs_stays_out_of_the_command(tmp_path):
    root = str(Path(__file__).parents[2] / "src")
    program = tmp_path / "launcher"
    program.write_bytes(compile_launcher(sys.executable, "-I", root, sysconfig.get_path("stdlib")))
    program.chmod(0o755)
    script = 'echo "${LD_LIBRARY_PATH-unset}"; grep -zc ^LD_LIBRARY_PATH= /proc/$PPID/environ'
    command = program, "run", "--hwcoll=off", "--", "/bin/sh", "-c", script
    assert subprocess.check_output(command, env={"SLURM_JOB_ID": "7"}) == b"unset\n1\n"


def test_a_missing_python_is_named(tmp_path):
    program = tmp_path / "launcher"
    program.write_bytes(compile_launcher('/gone/"é"/python', "-I", "/gone"))
    program.chmod(0o755)
    result = subprocess.run([program, "--version"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith('slingshot-admin: cannot start /gone/"é"/python: No such file')
