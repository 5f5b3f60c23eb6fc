"""Runs Slurm's commands so that nothing in our environment can bend their answers."""

import os
import re
import subprocess
from collections.abc import Sequence

from slingshot.errors import SlurmError
from slingshot.logs import printable

# Longer than Slurm's own wait for a controller that is down, whose message is the better one.
TIMEOUT_SECONDS = 60

# Anything else could matter: SQUEUE_USERS and its kin hide jobs, and still exit 0.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")

# Lists jobs of every partition and state, of this cluster only.
SQUEUE_JOBS = "squeue", "--noheader", "--all", "--local", "--states=all"
UNKNOWN_JOB = "Invalid job id specified"
MAX_NAMED_ID = 2**31 - 1  # squeue --jobs rejects larger ones

_grumbles: set[str] = set()


def clean_environment(*also: str) -> dict[str, str]:
    return {name: os.environ[name] for name in (*_PASSED_ON, *also) if name in os.environ}


def run_slurm(*argv: str, empty_if: str | None = None) -> str:
    """Returns the command's output, or "" if its only complaint contains `empty_if`."""
    status, output, messages = _capture(argv)
    errors = _errors_in(messages)
    if errors and not (empty_if and all(empty_if in line for line in errors)):
        errors = _without_grumbles(errors)
    if empty_if and errors and all(empty_if in line for line in errors):
        return ""
    if status or errors:
        words = " ".join(errors) or messages or output[-200:]
        raise SlurmError(f"{argv[0]} failed (exit {status}): {printable(words)}")
    return output


def _errors_in(messages: str) -> list[str]:
    lines = (line for line in messages.splitlines() if "error" in line.lower())
    return [re.sub(r"^s[a-z]+: ", "", line) for line in lines]


def _without_grumbles(errors: list[str]) -> list[str]:
    """Every command calls an outdated key in slurm.conf an error, and then works."""
    if not _grumbles.issuperset(errors):
        # This reads slurm.conf and asks nobody, so whatever it says is about the file.
        status, _, messages = _capture(("scontrol", "show", "hostnames", "n1"))
        _grumbles.update(() if status else _errors_in(messages))
    return [line for line in errors if line not in _grumbles]


class _Command(subprocess.Popen[str]):
    def wait(self, timeout: float | None = None) -> int:
        # Reached once its pipes have closed. With a timeout, Python would poll for a millisecond.
        return super().wait()


def _capture(argv: Sequence[str]) -> tuple[int, str, str]:
    try:
        command = _Command(
            argv,
            env=clean_environment() | {"SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise SlurmError(
            f"cannot run {argv[0]}: {error.strerror}; put Slurm's commands on PATH"
        ) from None
    with command:
        try:
            output, messages = command.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{argv[0]} gave no answer in {TIMEOUT_SECONDS} s") from None
        finally:
            command.kill()
    return command.returncode, output, messages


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
