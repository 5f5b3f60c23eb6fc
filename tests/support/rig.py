"""Starts the parts of a test site, and stops them all at the end.

The `site` fixture, the soak and the benchmark are all built on it. Slurm is either a real cluster
or generated answers, and a daemon is given the environment of one or the other:

    with Rig() as rig:
        slurm = rig.cluster()  # or rig.fake_slurm()
        daemon = rig.daemon(rig.simulator(), slurm.env, cleanup_period=1)
"""

import os
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from slingshot.admin.install.build import build_plugin
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import find_program
from slingshot.sim import Pki, SimulatorProcess
from tests.support.cluster import PluggedCluster, write_script
from tests.support.daemon import Daemon, write_config
from tests.support.fake_slurm import FakeSlurm


class Rig:
    """munged, the certificates and the plugin are made on first use, unless they are passed in."""

    def __init__(self, *, munged=None, pki=None):
        self._stack = ExitStack()
        if munged:
            self.munged = munged
        if pki:
            self.pki = pki

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stack.close()

    def enter(self, context):
        """Enters a context manager, and leaves it when the rig is closed."""
        return self._stack.enter_context(context)

    @cached_property
    def root(self):
        # Not under $TMPDIR, which may be too long for the path of a Unix socket.
        root = Path(self.enter(tempfile.TemporaryDirectory(prefix="sl", dir="/tmp")))
        root.chmod(0o755)
        return root

    def folder(self):
        """A new folder that every user can enter."""
        folder = Path(tempfile.mkdtemp(prefix="", dir=self.root))
        folder.chmod(0o755)
        return folder

    @cached_property
    def munged(self):
        return self.enter(Munged(self.folder()))

    @cached_property
    def pki(self):
        return Pki(self.folder())

    @cached_property
    def plugin_dir(self):
        folder = self.folder()
        build_plugin(folder)
        return folder

    def cluster(self, *, kind=PluggedCluster, **options):
        """Real Slurm with the plugin. Needs the private network namespace."""
        return self.enter(kind(self.folder(), self.munged, self.plugin_dir, **options))

    def fake_slurm(self, **options):
        return FakeSlurm(self.folder(), **options)

    def counting(self, env, *programs):
        """An environment in which calls of these real programs are counted, and the counter."""
        folder = self.folder()
        calls = folder / "calls"
        calls.touch()
        for name in programs:
            script = f'#!/bin/sh\necho >> {calls}\nexec {find_program(name)} "$@"\n'
            write_script(folder / name, script)
        return env | {"PATH": f"{folder}{os.pathsep}{env['PATH']}"}, lambda: calls.stat().st_size

    def simulator(self, *, kind=SimulatorProcess, folder=None, **options):
        return self.enter(kind(folder or self.folder(), pki=self.pki, **options))

    def config(self, sim, path=None, **overrides):
        """Writes a slingshot.conf for the simulator. An override of None leaves its key out."""
        path = path or self.folder() / "slingshot.conf"
        settings = {
            "hwcoll_addrs_per_job": 4,
            "hwcoll_num_nodes": 2,
            **self.munged.settings,
            "lock_file": path.parent / "lock",
        }
        return write_config(path, sim.settings() | settings | overrides)

    def daemon(self, sim, env, port=None, *, ready=True, **overrides):
        """Starts `serve`. With `ready` it also waits for the first sweep, whose requests to the
        fabric manager would otherwise mix with the caller's."""
        port = port or free_port()
        config = self.config(sim, listen=f"127.0.0.1:{port}", **overrides)
        daemon = self.make_daemon(config, port, env)
        self._stack.callback(daemon.kill)
        daemon.start()
        if ready:
            daemon.wait_for_first_sweep()
        return daemon

    def make_daemon(self, config, port, env):
        """A subclass overrides this to start the daemon in another way."""
        return Daemon(config, port, env, self.munged)
