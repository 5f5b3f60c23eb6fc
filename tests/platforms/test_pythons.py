"""The wheel under the oldest and the newest Python that we claim: see `make test-pythons`.

The oldest has RHEL 8's SQLite. The newest has whichever conda-forge gives it.
"""

import re
import subprocess
import tomllib

import pytest

from tests.support.builds import run_pip, run_tests
from tests.support.conda import conda_prefix
from tests.support.installed import CHECKOUT, run

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", str(PROJECT["project"]["classifiers"]))
OLD_SQLITE = "3.26"

TEST_TOOLS = "hypothesis", "pytest", "pytest-httpserver", "pytest-timeout"
TESTS = {
    "history": [
        "tests/unit/test_history.py",
        "tests/unit/test_history_gaps.py",
        "tests/unit/test_history_store.py",
        "tests/commands/test_history.py",
    ],
    "report": [
        "tests/unit/test_report.py",
        "tests/unit/test_report_sources.py",
        "tests/commands/test_report.py",
    ],
    "tls": ["tests/core/test_fabric.py", "tests/core/test_reload.py"],
    "steps": [
        "tests/unit/test_concurrency.py",
        "tests/cluster/test_launches.py::test_bare_srun_registers_releases_and_deletes",
        "tests/commands/test_cleanup.py::test_orphans_go_with_a_reason_and_then_there_is_silence",
        "tests/commands/test_status.py::test_shows_pool_clusters_records_nodes_and_daemon",
        "tests/commands/test_launcher.py",
        "tests/commands/test_demo.py",
    ],
}
NEED_A_LATER_SQLITE = [
    "manuals_way_back",  # that SQL drops columns, and the manual says that it needs 3.35
    "history_that_hangs",  # it gives SQLite a pipe for a journal, which does not hang the old one
]

# As a .pth file, this reaches the daemons and commands that the tests start. Unlike -W, it can
# name all modules of a package.
NO_DEPRECATIONS = (
    "import warnings; warnings.filterwarnings('error', '', DeprecationWarning, 'slingshot')\n"
)
IMPORT_ALL = """
import importlib, pkgutil, slingshot
for module in pkgutil.walk_packages(slingshot.__path__, "slingshot."):
    if not module.name.endswith(("__main__", "demo_task")):  # importing these runs them
        print(importlib.import_module(module.name).__file__)
"""
# A Python that is built for the old SQLite does without these two. conda-forge's links to them.
LATER_FUNCTIONS = """
#include <stdlib.h>
void sqlite3_serialize(void) { abort(); }
void sqlite3_deserialize(void) { abort(); }
"""


@pytest.fixture(scope="module", params=[OLDEST, NEWEST])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def venv(release, make_public_dir):
    prefix, venv = conda_prefix(f"python={release}", "pip"), make_public_dir()
    run(prefix / "bin/python", "-m", "venv", "--without-pip", venv)
    run_pip(
        prefix / "bin/python", "--python", venv, "install", "--no-compile", ".[sim]", *TEST_TOOLS
    )
    (venv / f"lib/python{release}/site-packages/deprecations.pth").write_text(NO_DEPRECATIONS)
    return venv


@pytest.fixture(scope="module")
def python(release, venv):
    """The words that start it."""
    if release != OLDEST:
        return [venv / "bin/python"]
    archive, old = conda_prefix(f"sqlite={OLD_SQLITE}") / "lib/libsqlite3.a", venv / "sqlite.so"
    whole = "-Wl,--whole-archive", archive, "-Wl,--no-whole-archive", "-lm"
    run("gcc", "-shared", "-fPIC", "-o", old, *whole, "-xc", "-", input=LATER_FUNCTIONS)
    # A mount reaches every child, whatever environment a test gives it.
    own = (venv / "bin/python").resolve().parents[1] / "lib/libsqlite3.so.0"
    mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", mount, "-", old, own, venv / "bin/python"]


def test_the_oldest_classifier_is_what_pip_accepts():
    assert PROJECT["project"]["requires-python"] == f">={OLDEST}"


def test_these_are_the_releases_that_run(release, python):
    ask = "select = sqlite3.connect(':memory:').execute('SELECT sqlite_version()')"
    show = f"import sqlite3, sys; {ask}; print(sys.version.split()[0], *select.fetchone())"
    version, sqlite = run(*python, "-c", show).split()
    print(f"Python {version}, SQLite {sqlite}")
    assert version.startswith(f"{release}.")
    assert sqlite.startswith(f"{OLD_SQLITE}.") == (release == OLDEST)


def test_a_deprecation_in_our_code_is_an_error(python):
    warn = "import warnings; __name__ = 'slingshot.core'; warnings.warn('old', DeprecationWarning)"
    result = subprocess.run([*python, "-c", warn], capture_output=True, text=True)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "DeprecationWarning: old")


def test_every_module_of_the_wheel_imports(python, venv):
    files = run(*python, "-Werror::SyntaxWarning", "-c", IMPORT_ALL).splitlines()
    assert any("_native" in file for file in files)
    assert all(file.startswith(str(venv)) for file in files)


@pytest.mark.parametrize("topic", TESTS)
def test_our_tests_pass(release, python, topic):
    # Inside its own process, pytest's filters take the place of Python's.
    filters = PROJECT["tool"]["pytest"]["ini_options"]["filterwarnings"]
    option = "\n".join([*filters, "error::DeprecationWarning:slingshot"])
    choice = ["-k", f"not ({' or '.join(NEED_A_LATER_SQLITE)})"] if release == OLDEST else []
    run_tests(python, "-o", f"filterwarnings={option}", *choice, *TESTS[topic])
