"""The Python interface: one set of methods, for a simulator in a thread or in a child process."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from slingshot.sim import process
from slingshot.sim.controls import Controls, perform
from slingshot.sim.likeness import quirks_of
from slingshot.sim.listener import new_loop
from slingshot.sim.manager import Manager
from slingshot.sim.options import Options, SimulatorError
from slingshot.sim.pki import Identity, Pki

Steps = Mapping[str, Sequence[int]]


class Handle(ABC):
    """Takes the fields of Options as keywords. Listens from start(), or inside `with`."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        pki: Pki | None = None,
        server_cert: Identity | None = None,
        quirks: Iterable[str] = (),
        like: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        """`like` is a file from `verify --fabric --json`, whose quirks are added."""
        self.directory = Path(directory).absolute()
        self._create(
            Options(
                pki=str(pki.directory) if pki else None,
                server_cert=[str(path) for path in server_cert] if server_cert else None,
                quirks=[*quirks, *([] if like is None else quirks_of(like))],
                **options,
            )
        )
        info = self._call("info")
        self.url: str = info["url"]
        self.task_url: str = info["task_url"]
        self.authdir = Path(info["authdir"])
        self.pki = pki or Pki(info["pki"])

    @abstractmethod
    def _create(self, options: Options) -> None: ...

    @abstractmethod
    def _call(self, operation: str, /, **arguments: Any) -> Any: ...

    @abstractmethod
    def close(self) -> None:
        """Stop for good, and give up the ports."""

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        self._call("start")
        return self

    def stop(self) -> None:
        """An outage: drop all connections and refuse new ones. Ports and records are kept."""
        self._call("stop")

    def settings(self) -> dict[str, str]:
        """The slingshot.conf keys that reach this simulator."""
        return dict(self._call("settings"))

    @property
    def delay_ms(self) -> float:
        return float(self._call("info")["delay_ms"])

    @delay_ms.setter
    def delay_ms(self, value: float) -> None:
        self._call("set", delay_ms=value)

    @property
    def pool(self) -> int:
        return int(self._call("info")["pool"])

    @pool.setter
    def pool(self, value: int) -> None:
        self._call("set", pool=value)

    @property
    def quirks(self) -> frozenset[str]:
        return frozenset(self._call("info")["quirks"])

    @quirks.setter
    def quirks(self, names: Iterable[str]) -> None:
        self._call("set", quirks=list(names))

    @property
    def server_cert(self) -> Identity:
        """A new one is served after stop() and start()."""
        return Identity(*map(Path, self._call("info")["server_cert"]))

    @server_cert.setter
    def server_cert(self, identity: Identity) -> None:
        self._call("set", server_cert=[str(path) for path in identity])

    def jobs(self) -> dict[str, dict[str, Any]]:
        return dict(self._call("jobs"))

    def plant(self, name: str, limit: int = 4, steps: Steps | None = None) -> dict[str, Any]:
        """Make or replace a record, even beyond the pool, and return its job object."""
        return self.plant_many([name], limit, steps)[0]

    def plant_many(
        self, names: Iterable[str], limit: int = 4, steps: Steps | None = None
    ) -> list[dict[str, Any]]:
        plain = {str(step): list(addresses) for step, addresses in (steps or {}).items()}
        return list(self._call("plant", names=list(names), limit=limit, steps=plain))

    def forget(self, name: str | None = None) -> None:
        """Lose one record, or all, as if it had never been made."""
        self._call("forget", name=name)

    def silence_connections(self) -> None:
        """Never answer again on the connections that are open now, as if a firewall forgot them."""
        self._call("silence_connections")

    def expire_tokens(self) -> None:
        """End every OAuth access token. Session tokens last as long as their records."""
        self._call("expire_tokens")

    def rotate_secret(self, new: str, *, write: bool = True) -> None:
        """Accept only this password or client secret; write=False leaves the file stale."""
        self._call("rotate_secret", new=new, write=write)

    def add_fault(self, kind: str, **settings: Any) -> None:
        """Narrow it by method, route, times and probability. faults.KINDS has the rest."""
        if isinstance(settings.get("body"), bytes):
            settings["body"] = settings["body"].decode("utf-8", "surrogateescape")
        self._call("add_fault", kind=kind, **settings)

    def clear_faults(self) -> None:
        self._call("clear_faults")

    def requests(self) -> list[dict[str, Any]]:
        """In order of arrival. The status is None until a reply is sent."""
        return list(self._call("requests"))

    def clear_requests(self) -> None:
        self._call("clear_requests")

    def stats(self) -> dict[str, Any]:
        return dict(self._call("stats"))

    def reset_stats(self) -> None:
        self._call("reset_stats")


class Simulator(Handle):
    """Runs in a thread of this process, which exists only while it listens."""

    def _create(self, options: Options) -> None:
        self._manager = Manager(self.directory, options)
        self._controls = Controls(self._manager)
        self._lock = threading.RLock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def _call(self, operation: str, /, **arguments: Any) -> Any:
        with self._lock:
            if self._running:
                work = perform(self._controls, operation, arguments)
                return asyncio.run_coroutine_threadsafe(work, self._running[0]).result()
            self._start_thread()
            try:
                return self._call(operation, **arguments)
            finally:
                self._end_thread()

    def start(self) -> Self:
        with self._lock:
            if not self._running:
                self._start_thread()
            try:
                return super().start()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        with self._lock:
            super().stop()
            self._end_thread()

    def close(self) -> None:
        self.stop()
        self._manager.release_ports()

    def _start_thread(self) -> None:
        loop = new_loop()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop):  # cancels what is left at the end
                loop.run_forever()

        thread = threading.Thread(target=run, name="fm-simulator", daemon=True)
        thread.start()
        self._running = loop, thread

    def _end_thread(self) -> None:
        if self._running:
            (loop, thread), self._running = self._running, None
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


class SimulatorProcess(Handle):
    """Runs in a child process, which ends at close() or with this process."""

    def _create(self, options: Options) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-m", "slingshot.sim", str(self.directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for the parent, which may still need us
        )
        self.pid = self._child.pid
        assert self._child.stdin
        assert self._child.stdout
        print(json.dumps(asdict(options)), file=self._child.stdin, flush=True)
        answer = self._child.stdout.readline().strip()
        if answer != "ready":
            self.close()
            raise SimulatorError(answer or "the simulator process ended early; see its stderr")

    def _call(self, operation: str, /, **arguments: Any) -> Any:
        return process.call(self.directory, operation, arguments)

    def close(self) -> None:
        with self._child:
            self._child.terminate()
            try:
                self._child.wait(10)
            except subprocess.TimeoutExpired:
                self._child.kill()
