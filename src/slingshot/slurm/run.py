"""Runs Slurm's commands so that nothing in our environment can bend their answers."""

import os
import re
import subprocess

from slingshot.errors import SlurmError
from slingshot.logs import printable

# Longer than Slurm's own wait for a controller that is down, whose message is the better one.
TIMEOUT_SECONDS = 60

# Anything else could matter: SQUEUE_USERS and its kin hide jobs, and still exit 0.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")


def run_slurm(*argv: str, empty_if: str | None = None) -> str:
    """Returns the command's output, or "" if its only complaint contains `empty_if`."""
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    try:
        result = subprocess.run(
            argv,
            env=environment | {"SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{argv[0]} gave no answer in {TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise SlurmError(
            f"cannot run {argv[0]}: {error.strerror}; put Slurm's commands on PATH"
        ) from None
    errors = [line for line in result.stderr.splitlines() if "error" in line.lower()]
    if empty_if and errors and all(empty_if in line for line in errors):
        return ""
    if result.returncode or errors:
        words = " ".join(errors) or result.stderr or result.stdout[-200:]
        raise SlurmError(f"{argv[0]} failed (exit {result.returncode}): {printable(words)}")
    return result.stdout


def show_config() -> dict[str, str]:
    """Slurm's resolved settings, by their keys in lower case."""
    settings: dict[str, str] = {}
    for line in run_slurm("scontrol", "show", "config").splitlines():
        key, equals, value = line.partition("=")
        if equals:
            settings.setdefault(key.strip().lower(), value.strip())
    return settings


def describe_job(job: int) -> str:
    """scontrol's lines for the job, without those of other elements of its array."""
    text = run_slurm("scontrol", "--oneliner", "--all", "--local", "show", "job", str(job))
    # A job's name or comment may hold a newline, so a record is not a line.
    records = re.split(r"(?m)^(?=JobId=[0-9]+ )", text)
    own = [record for record in records if record.startswith(f"JobId={job} ")]
    if not own:
        raise unreadable("scontrol", text)
    flagged = " StepMgrEnabled=Yes" if "StepMgrEnabled=Yes" in text else ""
    return "".join(own) + flagged


def unreadable(command: str, line: str) -> SlurmError:
    return SlurmError(f'{command} printed a line that we cannot read: "{printable(line, 100)}"')
