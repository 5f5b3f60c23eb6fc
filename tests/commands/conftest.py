"""Time limits for the commands under test."""

from contextlib import ExitStack

import pytest


@pytest.fixture
def stop_controller(site):
    """Slurm's commands then fail at once, and not after trying for all of MessageTimeout."""
    with ExitStack() as until_the_end:
        yield lambda: until_the_end.enter_context(site.cluster.controller_down())


@pytest.fixture
def patient_env(public_dir):
    """Gives commands that take --server, and have no cluster, 30 s for each answer."""
    files = {"slurm.conf": "", "plugstack.conf": "optional spank_slingshot.so timeout_ms=30000\n"}
    for name, text in files.items():
        (public_dir / name).write_text(text)
        (public_dir / name).chmod(0o644)
    return {"SLURM_CONF": str(public_dir / "slurm.conf")}
