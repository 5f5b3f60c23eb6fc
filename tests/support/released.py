"""The last release's code, taken from git's history and built without the network."""

import subprocess
import sys
import sysconfig

from slingshot.errors import SlingshotError
from tests.support.installed import CHECKOUT
from tests.support.packages import RELEASE

# setup.py would need setuptools, which pip fetches for a build and does not keep.
_WRITE_BINDINGS = (
    "import runpy; runpy.run_path('csrc/native/build.py')['ffibuilder'].emit_c_code('bindings.c')"
)


def build_release(tree):
    """Fills that empty folder, and returns the command line of its `slingshot-admin`."""
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        raise SlingshotError(
            f"cannot read the released commit {RELEASE}: {archive.stderr.decode().strip()}",
            remedy="use a git clone with its history; in a shallow one, `git fetch --unshallow`",
        )
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    subprocess.check_output([sys.executable, "-c", _WRITE_BINDINGS], cwd=tree)
    compiler = "cc", "-O2", "-shared", "-fPIC", "-Icsrc/native"
    headers = f"-I{sysconfig.get_path('include')}"
    sources = "bindings.c", "csrc/client/libraries.c", *tree.glob("csrc/native/*.c")
    output = "-o", "src/slingshot/_native.abi3.so", "-lcurl", "-ldl", "-pthread"
    subprocess.run([*compiler, headers, *sources, *output], cwd=tree, check=True)

    python = "env", f"PYTHONPATH={tree}/src", sys.executable, "-P"
    where = "import slingshot._native as native; print(native.__file__)"
    assert subprocess.check_output([*python, "-c", where], text=True).startswith(str(tree))
    return *python, "-m", "slingshot"
