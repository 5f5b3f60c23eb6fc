"""This checkout built with other tools than the machine's, and its tests run on such a build."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.installed import CHECKOUT, CLUTTER, run_online


def run_pip(python, *arguments, **variables):
    """In `arguments`, "." is a copy of the checkout. `variables` are such as CC and CFLAGS."""
    with tempfile.TemporaryDirectory(prefix="slingshot-wheel-") as scratch:
        # A build leaves files in its source, and would take up those of an earlier one.
        source = shutil.copytree(CHECKOUT, Path(scratch, "source"), symlinks=True, ignore=CLUTTER)
        run_online(python, "-m", "pip", *arguments, cwd=source, env=os.environ | variables)


def install_package_alone(folder, **variables):
    """With `folder` first on its path, this Python runs that build. Returns the native module."""
    run_pip(
        sys.executable, "install", "--no-compile", "--no-deps", "--target", folder, ".", **variables
    )
    (native,) = folder.glob("slingshot/_native*.so")
    return native


def run_tests(python, *arguments, env=None):
    """`python` is the words that start an interpreter."""
    command = *python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *arguments
    assert subprocess.call(command, cwd=CHECKOUT, env=env) == 0, "see the inner run's output"
