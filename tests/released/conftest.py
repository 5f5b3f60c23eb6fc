"""The released code itself, taken from git's history and built without the network."""

import subprocess

import pytest

from tests.support.released import build_release


@pytest.fixture(scope="session")
def released_admin(tmp_path_factory):
    """The command line of the released `slingshot-admin`."""
    return build_release(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def released_plugin_dir(released_admin, make_public_dir):
    directory = make_public_dir()
    subprocess.run([*released_admin, "build-plugin", directory], check=True)
    return directory
