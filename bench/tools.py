"""The tests' rig, with tools for timing. Each group of measurements gets a new one."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import slingshot
from bench.measure import WorkNotDone, expect
from slingshot.core.use import FREE_READINGS
from slingshot.errors import SlingshotError
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import Daemons, WaitTimeout, as_user
from tests.support.daemon import NO_STATE, Daemon
from tests.support.released import build_release
from tests.support.rig import Rig
from tests.support.site import write_script
from tests.support.waiting import wait_for

HERE = Path(__file__).parent
# A cleanup_period that keeps sweeps out of exact request counts.
NO_SWEEPS = 3600
COMMAND_SECONDS = 120
# For this long after the FM's last word on a record, its lease needs no confirmation.
FRESH_SECONDS = 2
# Lets many jobs hold the two nodes at once.
SHARED_PARTITION = "PartitionName=shared Nodes=ALL OverSubscribe=FORCE:8 Default=YES State=UP"

_ENTRY_POINT = "import sys\nfrom slingshot.cli.main import main\nsys.exit(main())\n"


class Timed(NamedTuple):
    ms: float
    peak_mb: float  # of the process, or of its largest child
    stdout: str


class BenchRig(Rig):
    """Its daemon and `cleanup` start as installed ones would, with compiled byte code."""

    _source = Path(slingshot.__file__).parents[1]

    def __init__(self, quick, brief=False, **shared):
        super().__init__(**shared)
        self.quick = quick
        self.brief = brief

    def size(self, full, quick, brief=None):
        return quick if self.quick else brief if self.brief and brief is not None else full

    @cached_property
    def versions(self):
        """By arm, the rig whose daemon, commands and plugin are of that version."""
        released = _ReleasedRig(self.quick, self.brief, munged=self.munged, pki=self.pki)
        return {"ours": self, "released": self.enter(released)}

    def cluster(self, nodes=2, **options):
        cluster = super().cluster(nodes=nodes, **options)
        if not self.quick:  # a grant that a site's srun would not wait for must not be timed
            cluster.defaults = cluster.defaults | {"timeout_ms": None}
            cluster.plug()
        return cluster

    def make_daemon(self, config, port, env):
        env = self._as_installed(env)
        return Daemon(config, port, env, self.munged, command=[self._admin], debug=False)

    def admin(self, *arguments, env=os.environ):
        return self.timed([self._admin, *arguments], self._as_installed(env))

    def cleanup(self, config, env):
        return self.admin("--config", config, "cleanup", env=env)

    def floor(self, grants=None):
        """Starts the echo server, and returns its port and process id."""
        port, log = free_port(), self.folder() / "floor.log"
        command = [sys.executable, "-P", str(HERE / "floor.py"), str(port), str(self.munged.socket)]
        server = Daemons([command + ([grants] if grants else [])], log, grace=0)
        self._stack.callback(server.stop)
        server.wait_until(lambda: "ready" in log.read_text())
        return port, server.pids[0]

    def timed(self, argv, env):
        """Runs a command that must succeed and write nothing to stderr."""
        figures = self.root / "stopwatch.out"
        stdout = run_checked([self._stopwatch, figures, *argv], env=env, cwd=self.root)
        ms, peak_kb = map(float, figures.read_text().split())
        return Timed(ms, peak_kb * 1024 / 1e6, stdout)

    def compile(self, name, *flags):
        program = self.folder() / name
        warnings = "-Wall", "-Wextra", "-Werror"
        run_checked(["cc", "-O2", *warnings, "-o", program, HERE / f"{name}.c", *flags])
        return program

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
        cached = self.root / "pyc" / self._source.relative_to("/")
        expect(f"byte code of {self._source}", any(cached.glob("slingshot/core/*.pyc")), True)
        return script

    def _as_installed(self, env):
        unwanted = "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"
        kept = {name: value for name, value in env.items() if name not in unwanted}
        places = {"PYTHONPATH": str(self._source), "PYTHONPYCACHEPREFIX": str(self.root / "pyc")}
        return {"STATE_DIRECTORY": NO_STATE} | kept | places


class _ReleasedRig(BenchRig):
    @property
    def _source(self):
        return Path(_released_tree().name, "src")

    @cached_property
    def plugin_dir(self):
        folder = self.folder()
        self.admin("build-plugin", folder)
        return folder


@cache
def _released_tree():
    """Built once for all groups, and removed when the process ends."""
    tree = tempfile.TemporaryDirectory(prefix="slingshot-released-")
    build_release(Path(tree.name))
    return tree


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


def expect_soon(what, find, wanted):
    """For requests to the FM: the reading of use that goes with a release may arrive after it."""
    with suppress(WaitTimeout):
        wait_for(lambda: find() == wanted, what, 3)
    expect(what, find(), wanted)


def most_readings(ms):
    """How often one job's record can be read for its use in that time."""
    return FREE_READINGS + 1 + int(ms / 1000)


def most_confirmations(ms):
    """How often one job's lease can need a confirmation in that time."""
    return 1 + int(ms / 1000 / FRESH_SECONDS)


def wait_for_patches(sim, count):
    """Waits until the FM has answered that many, so that none slows the next measurement."""

    def answered():
        stats = sim.stats()
        return stats["requests"].get("PATCH", 0) >= count and not stats["in_flight"]

    wait_for(answered, f"the FM to answer {count} PATCHes")


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024e-6
