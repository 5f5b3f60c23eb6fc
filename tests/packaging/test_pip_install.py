"""Installed by pip outside the checkout, the commands work."""

import shutil
import sys
import tarfile

import pytest

from slingshot import __version__
from tests.support.installed import CHECKOUT, CLUTTER, check_serve_and_cleanup, run, run_online

# Downloads and compilers set the pace.
pytestmark = pytest.mark.timeout(900)


def check_pip_install(site, requirement, venv):
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    run_online(*pip, "install", "--no-compile", requirement)
    admin, env = [venv / "bin/slingshot-admin"], site.cluster.env
    # Every command runs in /, far from the checkout.
    assert run(*admin, "--version", env=env).split()[-1] == __version__
    run(*admin, "build-plugin", site.directory / "plugin", env=env)
    check_serve_and_cleanup(site, admin, site.directory / "plugin", env)

    (samples,) = venv.glob("lib/*/site-packages/slingshot/_data/slurm-conf")
    assert (samples / "slingshot.conf").resolve().is_relative_to(venv)


def test_a_wheel_built_from_the_sdist_works(site, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=CLUTTER)
    # Without --wheel, this builds the wheel from the sdist.
    run_online(sys.executable, "-m", "build", "--outdir", tmp_path, source)
    shutil.rmtree(source)

    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    wanted = "docs", "packaging", "slurm-conf", "CHANGELOG.md", "SECURITY.md"
    assert set(run("git", "ls-files", *wanted, cwd=CHECKOUT).splitlines()) <= names
    assert not [name for name in names if name.startswith("tests") or name.endswith(".so")]
    check_pip_install(site, next(tmp_path.glob("*.whl")), tmp_path / "venv")


def test_the_committed_head_works_from_a_git_url(site, tmp_path):
    check_pip_install(site, f"git+{CHECKOUT.as_uri()}", tmp_path / "venv")
