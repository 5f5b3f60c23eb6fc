"""Builds the native module against other releases of libcurl, and runs the tests that use it.

A release is a version on conda-forge, which micromamba installs, or `sid` for the libcurl of a
Debian tree. Only Debian's has a built-in folder of CAs. Both kinds are kept for the next run.

example:
  .venv/bin/python scripts/libcurl.py 7.61.1 sid
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from trees import CHECKOUT, Tree

# RHEL 8's, and the newest.
RELEASES = ["7.61.1", "sid"]
PYTEST = ["-m", "pytest", "--quiet", "tests/c/test_libcurl.py", "tests/core/test_fabric.py"]

BUILD = """
import runpy, sys
builder = runpy.run_path("csrc/native/build.py")["ffibuilder"]
builder.emit_c_code(sys.argv[1])
"""
# The version of the libcurl that the native module has really loaded.
SHOW_VERSION = """
import ctypes, slingshot._native as native
version = ctypes.CDLL(native.__file__).curl_version
version.restype = ctypes.c_char_p
print(*version().decode().split()[:2])
"""


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help=f"default: {RELEASES}")
    parser.add_argument("--cache", type=Path, default="/var/cache/slurm-slingshot")
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("the tests need root")
    os.umask(0o022)

    results = {}
    for release in args.releases or RELEASES:
        test = _test_debian if release == "sid" else _test_conda
        try:
            results[release] = test(release, args.cache.resolve())
        except (OSError, subprocess.CalledProcessError) as error:
            results[release] = f"FAILED to set up: {error}"
    print()
    for release, result in results.items():
        print(f"{release:<8}{result}")
    return 0 if all(result.startswith("passed") for result in results.values()) else 1


def _test_debian(suite: str, cache: Path) -> str:
    tree = Tree(cache, suite)
    with tree.workspace() as copy:
        return _test(tree.command(copy, ".venv/bin/python"), tree.env)


def _test_conda(version: str, cache: Path) -> str:
    prefix = _install(version, cache / f"libcurl-{version}")
    with tempfile.TemporaryDirectory(prefix="slingshot-libcurl-") as scratch:
        # A copy of the package, so that the checkout keeps its own native module.
        package, bindings = Path(scratch, "slingshot"), Path(scratch, "bindings.c")
        shutil.copytree(CHECKOUT / "src/slingshot", package, ignore=shutil.ignore_patterns("*.so"))
        subprocess.run([sys.executable, "-c", BUILD, bindings], cwd=CHECKOUT, check=True)
        includes = CHECKOUT / "csrc/native", prefix / "include", sysconfig.get_path("include")
        compiler = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", *(f"-I{i}" for i in includes)]
        sources = bindings, *CHECKOUT.glob("csrc/native/*.c"), CHECKOUT / "csrc/client/libraries.c"
        link = f"-L{prefix}/lib", "-lcurl", "-ldl", "-o", package / "_native.so"
        subprocess.run([*compiler, *sources, *link], check=True)
        paths = {"PYTHONPATH": scratch, "LD_LIBRARY_PATH": f"{prefix}/lib"}
        return _test([sys.executable], os.environ | paths)


def _install(version: str, prefix: Path) -> Path:
    bundle = prefix / "ssl/cacert.pem"
    if not bundle.is_symlink():
        if not shutil.which("micromamba"):
            raise OSError("micromamba is not on PATH; install it, or use LIBCURL=sid")
        create = "micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"
        subprocess.run([*create, f"--prefix={prefix}", f"libcurl={version}"], check=True)
        # Like a distribution's libcurl, it should trust the system's CAs by default.
        bundle.unlink()
        bundle.symlink_to("/etc/ssl/certs/ca-certificates.crt")
    return prefix


def _test(python: list[str], env: dict[str, str]) -> str:
    version = subprocess.check_output([*python, "-c", SHOW_VERSION], env=env, text=True).strip()
    status = subprocess.call([*python, *PYTEST], cwd=CHECKOUT, env=env)
    return f"{'FAILED' if status else 'passed'} on {version}"


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
