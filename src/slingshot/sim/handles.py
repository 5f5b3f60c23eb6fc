"""The Python interface: one set of methods, for a simulator in a thread or in a child process."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from slingshot.sim import process
from slingshot.sim.controls import Controls, perform
from slingshot.sim.likeness import quirks_of
from slingshot.sim.listener import new_loop
from slingshot.sim.options import Options, SimulatorError
from slingshot.sim.pki import Identity, Pki

Steps = Mapping[str, Sequence[int]]
P = ParamSpec("P")
T = TypeVar("T")


def _operation(
    method: Callable[Concatenate[Controls, P], T],
) -> Callable[Concatenate["Handle", P], T]:
    """A method of Handle that has the simulator run this one."""

    @wraps(method)
    def call(handle: "Handle", /, *args: Any, **keywords: Any) -> Any:
        _, *arguments = inspect.signature(method).bind(handle, *args, **keywords).arguments.items()
        return handle._call(method.__name__, **dict(arguments))

    return call


def _setting(
    name: str, read: Callable[[Any], object], plain: Callable[[Any], object] = lambda value: value
) -> Any:
    """A property of Handle. `read` and `plain` convert from and to JSON."""
    return property(
        lambda handle: read(handle._call("info")[name]),
        lambda handle, value: handle._call("set", **{name: plain(value)}),
    )


def _paths(identity: Identity) -> list[str]:
    return [str(path) for path in identity]


class Handle(ABC):
    """Takes the fields of Options as keywords. Listens from start(), or inside `with`."""

    delay_ms: float = _setting("delay_ms", float)
    pool: int = _setting("pool", int)
    quirks: frozenset[str] = _setting("quirks", frozenset, list)
    # A new one is served after stop() and start().
    server_cert: Identity = _setting("server_cert", lambda pair: Identity(*map(Path, pair)), _paths)

    settings = _operation(Controls.settings)
    jobs = _operation(Controls.jobs)
    forget = _operation(Controls.forget)
    silence_connections = _operation(Controls.silence_connections)
    expire_tokens = _operation(Controls.expire_tokens)
    rotate_secret = _operation(Controls.rotate_secret)
    clear_faults = _operation(Controls.clear_faults)
    requests = _operation(Controls.requests)
    clear_requests = _operation(Controls.clear_requests)
    stats = _operation(Controls.stats)
    reset_stats = _operation(Controls.reset_stats)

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
                server_cert=_paths(server_cert) if server_cert else None,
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

    def plant(self, name: str, limit: int = 4, steps: Steps | None = None) -> dict[str, Any]:
        """Make or replace a record, even beyond the pool, and return its job object."""
        return self.plant_many([name], limit, steps)[0]

    def plant_many(
        self, names: Iterable[str], limit: int = 4, steps: Steps | None = None
    ) -> list[dict[str, Any]]:
        plain = {str(step): list(addresses) for step, addresses in (steps or {}).items()}
        return list(self._call("plant", names=list(names), limit=limit, steps=plain))

    def add_fault(self, kind: str, **settings: Any) -> None:
        """Narrow it by method, route, times and probability. faults.KINDS has the rest."""
        if isinstance(settings.get("body"), bytes):
            settings["body"] = settings["body"].decode("utf-8", "surrogateescape")
        self._call("add_fault", kind=kind, **settings)


class Simulator(Handle):
    """Runs in a thread of this process, which exists only while it listens."""

    def _create(self, options: Options) -> None:
        self._controls = Controls(self.directory, options)
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def _call(self, operation: str, /, **arguments: Any) -> Any:
        with self._lock:
            loop, thread = self._running = self._running or _loop_in_thread()
            try:
                work = perform(self._controls, operation, arguments)
                return asyncio.run_coroutine_threadsafe(work, loop).result()
            finally:
                if not self._controls.is_listening:
                    self._running = None
                    loop.call_soon_threadsafe(loop.stop)
                    thread.join()

    def close(self) -> None:
        self.stop()
        self._controls.release_ports()


def _loop_in_thread() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    loop = new_loop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # cancels what is left at the end
            loop.run_forever()

    thread = threading.Thread(target=run, name="fm-simulator", daemon=True)
    thread.start()
    return loop, thread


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
