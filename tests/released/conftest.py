"""The released code itself, taken from git's history and built without the network."""

import subprocess
import sys
import sysconfig

import pytest

from tests.released.facts import CHECKOUT
from tests.support.packages import RELEASE

# setup.py would need setuptools, which pip fetches for a build and does not keep.
WRITE_BINDINGS = (
    "import runpy; runpy.run_path('csrc/native/build.py')['ffibuilder'].emit_c_code('bindings.c')"
)


@pytest.fixture(scope="session")
def released_admin(tmp_path_factory):
    """The command line of the released `slingshot-admin`."""
    tree = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"cannot read the released commit {RELEASE}: {archive.stderr.decode().strip()}\n"
            "These tests need a git clone with its history; in a shallow one, run "
            "`git fetch --unshallow`.",
            pytrace=False,
        )
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-c", WRITE_BINDINGS], cwd=tree, check=True)
    compiler = "cc", "-shared", "-fPIC", "-Icsrc/native", f"-I{sysconfig.get_path('include')}"
    sources = "bindings.c", "csrc/client/libraries.c", *tree.glob("csrc/native/*.c")
    output = "-o", "src/slingshot/_native.abi3.so", "-lcurl", "-ldl", "-pthread"
    subprocess.run([*compiler, *sources, *output], cwd=tree, check=True)

    python = "env", f"PYTHONPATH={tree}/src", sys.executable, "-P"
    where = "import slingshot._native as native; print(native.__file__)"
    assert subprocess.check_output([*python, "-c", where], text=True).startswith(str(tree))
    return *python, "-m", "slingshot"


@pytest.fixture(scope="session")
def released_plugin_dir(released_admin, make_public_dir):
    directory = make_public_dir()
    subprocess.run([*released_admin, "build-plugin", directory], check=True)
    return directory
