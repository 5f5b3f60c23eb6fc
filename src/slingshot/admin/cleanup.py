"""One sweep without a daemon, as from cron. Internal."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from slingshot.admin.deletions import Deletions, record_deletions
from slingshot.concurrency.fan_out import Progress
from slingshot.config import Config
from slingshot.config.pause_file import is_paused
from slingshot.config.state import state_path
from slingshot.core.context import Context
from slingshot.core.ledger import Ledger
from slingshot.core.reconcile import Reconciler, Report
from slingshot.errors import ConfigError, TryAgain, on_os_error
from slingshot.events import Deleter, Event, Reclaimed
from slingshot.logs import log
from slingshot.slurm import reservation
from slingshot.slurm.commands import SlurmCommands
from slingshot.text import printable


def sweep_once(config: Config, dry_run: bool, progress: Progress) -> Report:
    """Raises TryAgain if another cleanup is running, or if the sweep could not begin."""
    with nullcontext() if dry_run else _exclusive(config.lock_file):
        core = Context(config, state_path(config), progress=progress)
        deletions: Deletions = []

        def note(event: Event) -> None:
            if isinstance(event, Reclaimed) and event.step is None:
                deletions.append((time.time(), event._replace(by=Deleter.CLEANUP)))

        core.events.subscribers.append(note)
        try:
            report = Reconciler(core, dry_run=dry_run).sweep()
            if not dry_run:
                remember_strangers(core, state_path(config))
            return report
        finally:
            for warning in record_deletions(config, deletions):
                log.warning("%s", warning)


def lift_leftover_hold(config: Config, cluster: str, dry_run: bool) -> bool:
    """Call it once the fabric manager has answered. Returns whether there was one to lift."""
    if config.slurmrestd_url or is_paused(config, cluster):
        return False
    if not reservation.exists(reservation.OUTAGE) or _daemons_need_the_hold(config):
        return False
    return dry_run or reservation.free_licences(reservation.OUTAGE)


def _daemons_need_the_hold(config: Config) -> bool:
    """The fabric manager may answer us and not them, as while they obey a Retry-After."""
    from slingshot.protocol import discovery
    from slingshot.protocol.peers import ask_peers, is_serving

    servers = discovery.find_or_local(discovery.Overrides(), config).server
    answers = ask_peers(config, SlurmCommands().cluster(), servers)
    return any(answer.document for answer in answers) and not any(map(is_serving, answers))


def remember_strangers(core: Context, folder: Path) -> None:
    """The rest of the ledger is the daemon's, which may have written it since the sweep began."""
    stored, cluster = Ledger(folder), core.cluster()
    stored.turn_to(cluster.name)
    strangers, highest_id = set(stored.strangers), stored.highest_id
    stored.serve(cluster)
    stored.strangers = dict.fromkeys(core.ledger.strangers.keys() - stored.entries.keys(), 0)
    stored.highest_id = core.ledger.highest_id
    if stored.strangers:
        with suppress(OSError):  # saving then says what is wrong
            folder.mkdir(0o750, exist_ok=True)
    is_new = set(stored.strangers) != strangers
    if is_new or (stored.highest_id > highest_id and os.access(folder, os.W_OK)):
        stored.save()


@contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    """Keeps cron's runs from piling up. Nothing relies on it for safety."""
    remedy = "name a file that this user can write"
    with on_os_error(ConfigError, f"lock_file: cannot open {path}", remedy):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise TryAgain(f"another cleanup{_holder(descriptor)} holds {path}") from None
    else:
        yield
    finally:
        os.close(descriptor)


def _holder(descriptor: int) -> str:
    """Asks the kernel, so that we never write to a file that `lock_file` names by mistake."""
    status = os.fstat(descriptor)
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    for line in Path("/proc/locks").read_text().splitlines():
        if file in (words := line.split()):
            return f" (pid {printable(words[words.index(file) - 1])})"
    return ""
