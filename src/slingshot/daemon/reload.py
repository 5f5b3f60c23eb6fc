"""Rereads slingshot.conf on a thread of its own, so that a slow file system delays no step."""

import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Config
from slingshot.config.lines import Source
from slingshot.config.live import changed_keys, keep_restart_keys
from slingshot.config.reader import conflicts, read_config
from slingshot.core.service import Service
from slingshot.errors import ConfigError
from slingshot.events import Acted, Action
from slingshot.fabric.certificates import check_pair
from slingshot.logs import log
from slingshot.text import printable


class ReloadState(NamedTuple):
    loaded: float  # when the settings in force were read, in seconds since the epoch
    error: str | None = None  # of the latest reload
    needs_restart: tuple[str, ...] = ()  # keys whose value in the file is not in force


class Reloader:
    def __init__(self, file: Path) -> None:
        """Make it before the file is first read, so that no request can fall in between."""
        self._file = file
        self._requests: SimpleQueue[None] = SimpleQueue()
        self.state = ReloadState(time.time())

    def request(self) -> None:
        """Safe in a signal handler."""
        self._requests.put(None)

    def start(self, service: Service, announce: Callable[[str], None]) -> None:
        """`announce` is given one line on the outcome of each reload."""

        def work() -> None:
            try:  # an empty file does not stop the daemon from starting, so say it here
                read_config(Source(self._file, may_be_empty=False))
            except ConfigError as error:
                log.warning("a reload would be refused: %s", printable(str(error), 900))
            while True:
                self._requests.get()
                while not self._requests.empty():
                    self._requests.get()
                outcome = self.reload(service)
                service.events.publish(Acted(Action.RELOAD, None, outcome))
                announce(outcome)

        SYSTEM.spawn(work, "reload")

    def reload(self, service: Service) -> str:
        began, before = time.time(), service.config
        try:
            waiting = service.reload(self._read(before))
        except Exception as error:
            self.state = self.state._replace(error=printable(str(error), 900))
            outcome = f"reload refused, so the settings stay as they were: {self.state.error}"
            log.error("%s", outcome, exc_info=not isinstance(error, ConfigError))
            return outcome
        self.state = ReloadState(began, None, tuple(waiting))
        after = service.config
        changed = changed_keys(before, after) + ["the rules"] * (before.rules != after.rules)
        outcome = f"reloaded {self._file}: changed {', '.join(changed) or 'nothing'}"
        if waiting:
            outcome += f"; restart the daemon to change {', '.join(waiting)}"
        (log.warning if waiting else log.info)("%s", outcome)
        if after.why_disabled and not before.why_disabled:
            log.warning("granting nothing: %s", after.why_disabled)
        return outcome

    def _read(self, running: Config) -> Config:
        wanted = read_config(Source(self._file, may_be_empty=False), check_files=True)
        check_pair(wanted)
        merged, waiting = keep_restart_keys(running, wanted)
        for key, problem, _ in conflicts(merged):
            problem = f"{self._file}: {key}: {problem} with the old {', '.join(waiting)}"
            raise ConfigError(problem, remedy="restart the daemon instead")
        return wanted
