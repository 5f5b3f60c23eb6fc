import re
import shutil
from pathlib import Path

import pytest

from tests.platforms.rpm.host import NEXT_SLURM
from tests.support.packages import build_packages
from tests.support.site import write_script


@pytest.fixture(scope="session")
def revised(tmp_path_factory):
    """The plugin's packages at a later revision."""
    folder = tmp_path_factory.mktemp("revised")
    return build_packages(folder, "deb", "rpm", "--only=plugin", "--revision=2")


@pytest.fixture(scope="session")
def for_next_slurm(tmp_path_factory):
    """The plugin's packages at the first revision, from Slurm's headers with another number."""
    prefix = tmp_path_factory.mktemp("next")
    headers = Path(shutil.copytree("/usr/include/slurm", prefix / "include/slurm"))
    number = bytes([*map(int, NEXT_SLURM.split(".")), 0]).hex()
    version = headers / "slurm_version.h"
    version.write_text(re.sub(r"(?<=NUMBER 0x)\w+", number, version.read_text()))
    (prefix / "bin").mkdir()
    write_script(prefix / "bin/srun", f"#!/bin/sh\necho slurm {NEXT_SLURM}.0\n")
    options = "--only=plugin", f"--slurm-prefix={prefix}"
    return build_packages(prefix / "dist", "deb", "rpm", *options)
