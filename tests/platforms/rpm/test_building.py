"""Building the packages with another Python, for another architecture or for another Slurm."""

import os
import subprocess
import sys

import pytest

from tests.support.conda import conda_prefix
from tests.support.installed import CHECKOUT, run, run_online
from tests.support.packages import build_packages, released_debs
from tests.support.site import write_script

CROSS = {"CC": "aarch64-linux-gnu-gcc"}


def refusal(*command, **env):
    """What it said, but for make's own lines and the progress."""
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode
    (line,) = (one for one in result.stderr.splitlines() if not one.startswith(("make", "Compil")))
    return line


@pytest.mark.parametrize("version", ["3.6", "3.9"])
@pytest.mark.parametrize("target", ["deb", "rpm"])
def test_an_old_python_gets_one_line(version, target):
    python = conda_prefix(f"python={version}") / "bin/python"
    line = refusal("make", "-C", CHECKOUT, target, f"SYSTEM_PYTHON={python}")
    assert f"this is Python {version}." in line
    assert "SYSTEM_PYTHON=python3.11" in line


def test_a_cross_built_plugin_names_its_architecture(tmp_path):
    build_packages(tmp_path, "deb", "rpm", "--only=plugin", env=os.environ | CROSS)
    (deb,), (rpm,) = tmp_path.glob("*_arm64.deb"), tmp_path.glob("*.aarch64.rpm")
    assert run("dpkg-deb", "--field", deb, "Architecture") == "arm64\n"
    assert run("dpkg-deb", "--field", deb, "Depends").startswith("libc6:arm64 (>= ")
    assert run("rpm", "-qp", "--queryformat=%{ARCH}", rpm) == "aarch64"
    assert "ld-linux-aarch64" in run("rpm", "-qp", "--requires", rpm)


def test_the_daemons_package_is_not_cross_built(tmp_path):
    build = sys.executable, CHECKOUT / "packaging/build.py", "rpm", "--output", tmp_path
    assert "builds for aarch64, but the daemon's package cannot" in refusal(*build, **CROSS)
    assert not list(tmp_path.iterdir())


def test_an_unknown_architecture_is_refused(tmp_path):
    # A compiler whose programs say that they are for RISC-V.
    mark = r"printf '\363' | dd of=$2 bs=1 seek=18 conv=notrunc"
    write_script(tmp_path / "cc", f'#!/bin/sh\ncc "$@"\nuntil [ $1 = -o ]; do shift; done\n{mark}')
    build = sys.executable, CHECKOUT / "packaging/build.py", "rpm", "--only=daemon"
    line = refusal(*build, "--output", tmp_path, CC=str(tmp_path / "cc"))
    assert "neither x86_64 nor aarch64" in line


def test_a_deb_for_a_newer_slurm_is_an_upgrade_from_any_revision(revised, for_next_slurm):
    released, current, newer = (
        run("dpkg-deb", "--field", *folder.glob("*-plugin_*.deb"), "Version").strip()
        for folder in (released_debs(), revised, for_next_slurm)
    )
    for older, later in (released.replace("-1+", "-99+"), current), (current, newer):
        run("dpkg", "--compare-versions", older, "lt", later)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14", "3.15"])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_each_python_has_wheels_with_the_pinned_hashes_for_rhel_8s_glibc(python, machine, tmp_path):
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_26", "_2_28")]
    download = "download", "--only-binary=:all:", f"--python-version={python}", *platforms
    pins = "--require-hashes", "--requirement", CHECKOUT / "packaging/requirements.txt"
    run_online(sys.executable, "-m", "pip", *download, *pins, "--dest", tmp_path)
    assert list(tmp_path.glob(f"pycurl-*{machine}.whl"))
