"""What a group of rows runs on. Each group gets its own, so none inherits another's leftovers."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bench.measure import WorkNotDone, expect
from slingshot.demo.munged import Munged
from slingshot.demo.network import free_port
from slingshot.demo.processes import Daemons, as_user, find_program
from slingshot.errors import SlingshotError
from slingshot.install.build import build_plugin
from slingshot.sim import Pki, SimulatorProcess
from tests.support.daemon import Daemon, write_config
from tests.support.site import PluggedCluster, write_script
from tests.support.waiting import wait_for

HERE = Path(__file__).parent
# A cleanup_period that keeps sweeps out of exact request counts.
NO_SWEEPS = 3600
COMMAND_SECONDS = 120

_ENTRY_POINT = "import sys\nfrom slingshot.cli.main import main\nsys.exit(main())\n"


class Timed(NamedTuple):
    ms: float
    peak_mb: float  # of the process, or of its largest child
    stdout: str


class Rig:
    def __init__(self, quick):
        self.quick = quick
        self._stack = ExitStack()
        # Short, because it holds sockets.
        self._root = Path(self.enter(tempfile.TemporaryDirectory(prefix="sb", dir="/tmp")))
        self._root.chmod(0o755)

    def close(self):
        self._stack.close()

    def enter(self, context):
        return self._stack.enter_context(context)

    def size(self, full, quick):
        return quick if self.quick else full

    def folder(self):
        folder = Path(tempfile.mkdtemp(prefix="", dir=self._root))
        folder.chmod(0o755)
        return folder

    @cached_property
    def munged(self):
        return self.enter(Munged(self.folder()))

    @cached_property
    def plugin_dir(self):
        folder = self.folder()
        build_plugin(folder)
        return folder

    def cluster(self, nodes=2):
        return self.enter(PluggedCluster(self.folder(), self.munged, self.plugin_dir, nodes=nodes))

    def simulator(self, delay_ms=0):
        return self.enter(SimulatorProcess(self.folder(), pki=self._pki, delay_ms=delay_ms))

    def config(self, sim, **overrides):
        folder = self.folder()
        settings = {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2, "lock_file": folder / "lock"}
        return write_config(folder / "slingshot.conf", sim.settings() | settings | overrides)

    def daemon(self, sim, env, port=None, **overrides):
        """A running `serve` that has made its first sweep."""
        port = port or free_port()
        config = self.config(
            sim, listen=f"127.0.0.1:{port}", munge_socket=self.munged.socket, **overrides
        )
        env = self._as_installed(env)
        daemon = Daemon(config, port, env, self.munged, command=[self._admin], debug=False)
        self._stack.callback(lambda: daemon.process and daemon.kill())
        daemon.start().wait_for_first_sweep()
        return daemon

    def cleanup(self, config, env):
        return self.timed([self._admin, "--config", config, "cleanup"], self._as_installed(env))

    def floor(self):
        """Starts the echo server, and returns its port and process id."""
        port, log = free_port(), self.folder() / "floor.log"
        command = [sys.executable, "-P", str(HERE / "floor.py"), str(port), str(self.munged.socket)]
        server = Daemons([command], log, grace=0)
        self._stack.callback(server.stop)
        server.wait_until(lambda: "ready" in log.read_text())
        return port, server.pids[0]

    def timed(self, argv, env):
        """Runs a command that must succeed and write nothing to stderr."""
        figures = self._root / "stopwatch.out"
        stdout = run_checked([self._stopwatch, figures, *argv], env=env, cwd=self._root)
        ms, peak_kb = map(float, figures.read_text().split())
        return Timed(ms, peak_kb * 1024 / 1e6, stdout)

    def compile(self, name, *flags):
        program = self.folder() / name
        warnings = "-Wall", "-Wextra", "-Werror"
        run_checked(["cc", "-O2", *warnings, "-o", program, HERE / f"{name}.c", *flags])
        return program

    def counting_squeue(self, env):
        """An environment in which calls of the real squeue are counted, and the counter."""
        folder = self.folder()
        calls = folder / "calls"
        calls.touch()
        script = f'#!/bin/sh\necho >> {calls}\nexec {find_program("squeue")} "$@"\n'
        write_script(folder / "squeue", script)
        return env | {"PATH": f"{folder}{os.pathsep}{env['PATH']}"}, lambda: calls.stat().st_size

    @cached_property
    def _pki(self):
        return Pki(self.folder())

    @cached_property
    def _stopwatch(self):
        return self.compile("stopwatch")

    @cached_property
    def _admin(self):
        """The script that pip would write, with its byte code compiled as pip would."""
        script = self.folder() / "slingshot-admin"
        write_script(script, f"#!{sys.executable}\n{_ENTRY_POINT}")
        for command in "serve", "cleanup":
            run_checked([script, command, "--help"], env=self._as_installed(os.environ))
        expect("cached byte code", any(self._root.glob("pyc/**/reconcile.*.pyc")), True)
        return script

    def _as_installed(self, env):
        unwanted = "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"
        kept = {name: value for name, value in env.items() if name not in unwanted}
        return kept | {"PYTHONPYCACHEPREFIX": str(self._root / "pyc")}


def run_checked(argv, **options):
    words = [str(word) for word in argv]
    if not shutil.which(words[0]):
        raise SlingshotError(f"{words[0]} is not installed; run `make test-packages`")
    try:
        result = subprocess.run(
            as_user(None, words),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
            **options,
        )
    except subprocess.TimeoutExpired:
        raise WorkNotDone(f"`{' '.join(words)}` took over {COMMAND_SECONDS} s") from None
    if result.returncode or result.stderr:
        raise WorkNotDone(f"`{' '.join(words)}` exited with {result.returncode}: {result.stderr}")
    return result.stdout


def allocate(cluster):
    """A real two-node job with no batch script, so that nothing else runs on its nodes."""
    answer = cluster.run("salloc", "--no-shell", "-N2").stderr
    return int(answer.partition("Granted job allocation")[2].split()[0])


def requests_to(sim):
    return sim.stats()["requests"]


def wait_for_patches(sim, count):
    """Returns once the FM has answered that many, so that none runs on into another arm."""

    def answered():
        stats = sim.stats()
        return stats["requests"].get("PATCH", 0) >= count and not stats["in_flight"]

    wait_for(answered, f"the FM to answer {count} PATCHes")
