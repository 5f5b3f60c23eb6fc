"""Which of our `auth` methods suits Slurm's AuthType."""

import os
from contextlib import suppress
from pathlib import Path

from slingshot.errors import ConfigError
from slingshot.model import Auth
from slingshot.slurm.conf import CACHED_CONF, USUAL_CONF, read_slurm_conf
from slingshot.slurm.versions import find_srun


def auth_for(auth_type: str) -> Auth:
    """`auth_type` is AuthType's value, or empty for Slurm's default."""
    return Auth.SLURM if auth_type.lower().removeprefix("auth/") == "slurm" else Auth.MUNGE


def auth_of_this_host(slurm_prefix: Path | None) -> Auth | None:
    """By slurm.conf, as slurmctld may not be running yet. None if no such file can be read."""
    srun = find_srun(slurm_prefix)
    beside_srun = [srun.parent.parent / "etc/slurm.conf"] if srun else []
    named = os.environ.get("SLURM_CONF")
    for path in [Path(named)] if named else [*beside_srun, USUAL_CONF, CACHED_CONF]:
        with suppress(ConfigError):
            setting = read_slurm_conf(path).get("authtype")
            return auth_for(setting.value if setting else "")
    return None
