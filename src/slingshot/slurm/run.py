"""Runs Slurm's commands in a clean environment, so that ours cannot change their answers."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence

from slingshot.errors import SlingshotError, SlurmError, SlurmSetupError
from slingshot.text import printable

# Longer than Slurm's own wait for a controller that is down, whose message is the better one.
TIMEOUT_SECONDS = 60

# Other variables could mislead: SQUEUE_USERS hides jobs, and SBATCH_PARTITION redirects one.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET")

# Lists jobs of every partition and state, of this cluster only.
SQUEUE_JOBS = "squeue", "--noheader", "--all", "--local", "--states=all"
UNKNOWN_JOB = "Invalid job id specified"
MAX_NAMED_ID = 2**31 - 1  # squeue --jobs rejects larger ones
_MAX_NAMED_JOBS = 200  # beyond this, squeue --jobs takes too long to filter

Extra = dict[str, str] | None  # variables for one command

_config_warnings: set[str] = set()


class Rejected(SlingshotError):
    """Slurm turned a request down."""


class PluginNotLoaded(Rejected):
    """The command does not know --hwcoll."""


def run_slurm(*argv: str, empty_if: str | None = None, extra: Extra = None) -> str:
    """Returns the command's output, or "" if its only complaint contains `empty_if`."""
    status, output, messages = _capture(argv, extra=extra)
    errors = _errors_in(messages)
    if errors and not (empty_if and all(empty_if in line for line in errors)):
        errors = _without_config_warnings(errors)
    if empty_if and errors and all(empty_if in line for line in errors):
        return ""
    if status or errors:
        words = " ".join(errors) or messages or output[-200:]
        raise SlurmError(f"{argv[0]} failed (exit {status}): {printable(words)}")
    return output


def change_slurm(*argv: str, **variables: str) -> str:
    """Runs a command that acts, such as sbatch. Ctrl-C cannot cut it short, and warnings pass."""
    status, output, messages = _capture(argv, True, variables)
    if status:
        kind = PluginNotLoaded if "--hwcoll" in messages else Rejected
        raise kind(f"{argv[0]} failed: {printable(messages, 700)}")
    return output


def glance(*argv: str, seconds: float, **variables: str) -> str:
    """The output of a command that we can do without: "" if it is missing, fails or is slow."""
    try:
        status, output, _ = _capture_bytes(argv, False, variables, seconds)
    except SlurmError:
        return ""
    return "" if status else output.decode(errors="replace")


def _errors_in(messages: str) -> list[str]:
    lines = (line for line in messages.splitlines() if "error" in line.lower())
    return [re.sub(r"^s[a-z]+: ", "", line) for line in lines]


def _without_config_warnings(errors: list[str]) -> list[str]:
    """Slurm's commands print "error" for an outdated key in slurm.conf, and work all the same."""
    if not _config_warnings.issuperset(errors):
        # This reads slurm.conf and asks nobody, so whatever it says is about the file.
        status, _, messages = _capture(("scontrol", "show", "hostnames", "n1"))
        _config_warnings.update(() if status else _errors_in(messages))
    return [line for line in errors if line not in _config_warnings]


class _Command(subprocess.Popen[bytes]):
    def wait(self, timeout: float | None = None) -> int:
        # The pipes have closed, so the command is ending. A timeout would make Python poll for
        # its exit, which adds a millisecond to every query.
        return super().wait()


def start_slurm(
    argv: Sequence[str],
    *,
    acts: bool,
    stdin: int = subprocess.DEVNULL,
    stderr: int = subprocess.PIPE,
    extra: Extra = None,
) -> subprocess.Popen[bytes]:
    """A command that `acts` is told who the user is, and is kept from the terminal's signals."""
    names = (*_PASSED_ON, "HOME", "USER") if acts else _PASSED_ON
    passed_on = {name: os.environ[name] for name in names if name in os.environ}
    try:
        return _Command(
            argv,
            env=passed_on | {"SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"} | (extra or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=acts,
        )
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise SlurmSetupError(
            f"cannot run {argv[0]}: {error.strerror}", remedy="put Slurm's commands on PATH"
        ) from None
    except OSError as error:  # such as a passing lack of memory, processes or files
        raise SlurmError(f"cannot run {argv[0]}: {error.strerror}") from None


def _capture(argv: Sequence[str], acts: bool = False, extra: Extra = None) -> tuple[int, str, str]:
    status, output, messages = _capture_bytes(argv, acts, extra)
    # Not a text-mode pipe, which would turn a carriage return in somebody's text into a new line.
    return status, output.decode(errors="replace"), messages.decode(errors="replace")


def _capture_bytes(
    argv: Sequence[str], acts: bool, extra: Extra, seconds: float = 0
) -> tuple[int, bytes, bytes]:
    """Apart, so that Popen's own copy of a long listing is freed before that is decoded."""
    seconds = seconds or TIMEOUT_SECONDS
    with start_slurm(argv, acts=acts, extra=extra) as command:
        try:
            output, messages = command.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{argv[0]} gave no answer in {seconds} s") from None
        finally:
            command.kill()
    return command.returncode, output, messages


def job_selection(ids: Collection[int]) -> list[str]:
    """squeue's arguments for these jobs. With none it lists all jobs, which includes them."""
    if 0 < len(ids) <= _MAX_NAMED_JOBS and max(ids) <= MAX_NAMED_ID:
        return ["--jobs=" + ",".join(map(str, ids))]
    return []


def output_lines(output: str) -> list[str]:
    """Unlike str.splitlines, this breaks only where Slurm ends a line."""
    return output.removesuffix("\n").split("\n") if output else []


def unreadable(command: str, line: str) -> SlurmError:
    return SlurmError(f'{command} printed a line that we cannot read: "{printable(line, 100)}"')
