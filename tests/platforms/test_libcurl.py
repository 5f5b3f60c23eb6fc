"""The native module built against other releases of libcurl: see `make test-libcurl`.

A release in $LIBCURL is a version on conda-forge, or `sid` for the libcurl of a Debian tree.
Only Debian's has a built-in folder of CAs.
"""

import os
import sys

import pytest

from scripts.trees import Tree
from tests.support.builds import install_package_alone, run_tests
from tests.support.conda import conda_prefix
from tests.support.installed import run
from tests.support.packages import CACHE

# RHEL 8's, and the newest.
RELEASES = os.environ.get("LIBCURL", "").split() or ["7.61.1", "sid"]
TESTS = "tests/c/test_libcurl.py", "tests/core/test_fabric.py"
# The version of the libcurl that the native module has really loaded.
SHOW_VERSION = """
import ctypes, slingshot._native as native
version = ctypes.CDLL(native.__file__).curl_version
version.restype = ctypes.c_char_p
print(*version().decode().split()[:2])
"""


@pytest.fixture(scope="session")
def private_network():
    """Making a tree needs the machine's network. Each inner run enters a private one."""


@pytest.fixture
def sid():
    tree = Tree(CACHE, "sid")
    # Tests run as other users, who must be able to read the tree.
    umask = os.umask(0o022)
    with tree.workspace() as copy:
        yield tree.command(copy, ".venv/bin/python"), tree.env
    os.umask(umask)


def build_against(release, folder):
    prefix = conda_prefix(f"libcurl={release}")
    # Like a distribution's libcurl, it should trust the system's CAs by default.
    (bundle := prefix / "ssl/cacert.pem").unlink()
    bundle.symlink_to("/etc/ssl/certs/ca-certificates.crt")
    install_package_alone(
        folder, CFLAGS=f"-O2 -Werror -I{prefix}/include", LDFLAGS=f"-L{prefix}/lib"
    )
    paths = {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": f"{prefix}/lib"}
    return [sys.executable], os.environ | paths


@pytest.mark.parametrize("release", RELEASES)
def test_the_fabric_managers_client_works(release, request, tmp_path):
    is_debians = release == "sid"
    python, env = request.getfixturevalue("sid") if is_debians else build_against(release, tmp_path)
    loaded = run(*python, "-c", SHOW_VERSION, env=env)
    print(loaded)
    assert is_debians or loaded.startswith(f"libcurl/{release}")
    run_tests(python, *TESTS, env=env)
