"""The demo's script. Whatever it shows under a heading is read from the running system."""

import json
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from slingshot.admin.install.build import build_plugin
from slingshot.cli.output import console
from slingshot.config.reader import config_text
from slingshot.errors import SlingshotError
from slingshot.sandbox.cluster import Cluster
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import enter_private_network, free_port
from slingshot.sandbox.processes import Daemons, wait_for
from slingshot.sim import Simulator
from slingshot.slurm.plugstack import NOTIFY, PLUGIN


def _heading(text: str) -> None:
    console().print(f"\n{text}", style="bold")


def _say(text: str) -> None:
    console().print(f"  {text}", soft_wrap=True)


def run_demo() -> None:
    enter_private_network()
    with ExitStack() as stack:
        _heading("Starting a simulated fabric manager (FM), a real Slurm cluster and the daemon")
        demo = _Demo(stack)
        _heading("Running `srun -N2` in an allocation")
        job = demo.allocate()
        step = demo.start_step(job)
        demo.show_tasks(step)
        _heading("Ending the step")
        demo.end_step(step)
        _heading("Ending the job")
        demo.end_job(job)
        _heading("Planting a record that an ended job has left behind")
        demo.sweep_orphan()
        _heading("Running `srun --hwcoll=require` while the FM is down")
        demo.ride_out_outage()
        _heading("Stopping everything")
    _say(f"{demo.home} {'remains' if demo.home.exists() else 'is gone'}")


class _Demo:
    def __init__(self, stack: ExitStack) -> None:
        # In /tmp, because Slurm's sockets need a short path that SlurmUser can enter.
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory("", "slingshot", "/tmp")))
        self.home.chmod(0o755)
        self._log = self.home / "daemon.log"
        self._log_shown = 0
        self._sim = stack.enter_context(Simulator(self.home / "fm", auth="OAUTH"))
        _say(f"FM: {self._sim.url}, with {self._sim.pool} multicast addresses")
        munged = stack.enter_context(Munged(self.home / "munge"))
        address = f"127.0.0.1:{free_port()}"
        self._cluster = stack.enter_context(self._plugged_cluster(munged, address))
        states = ", ".join(map(" ".join, self._cluster.node_states().items()))
        _say(f"{self._cluster.run('sinfo', '--version').stdout.strip()}: {states}")
        daemon = self._start_daemon(munged, address)
        stack.callback(daemon.stop)
        daemon.wait_until(lambda: "is listening" in self._log.read_text())
        self._show_log("is listening")

    def allocate(self) -> str:
        self._cluster.run("salloc", "--nodes=2", "--no-shell")
        job, nodes = self._cluster.run("squeue", "--noheader", "--format=%A %N").stdout.split()
        _say(f"Slurm: job {job} has {nodes}")
        return job

    def start_step(self, job: str) -> subprocess.Popen[str]:
        task = sys.executable, "-m", "slingshot.cli.demo_task"
        srun = "srun", f"--jobid={job}", "-N2", "--hwcoll=require", "--kill-on-bad-exit", "--label"
        return self._cluster.popen(*srun, *task, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)

    def show_tasks(self, step: subprocess.Popen[str]) -> None:
        assert step.stdout
        lines: list[tuple[str, str]] = []
        while sum(text == "ready" for _, text in lines) < 2:
            if not (line := step.stdout.readline()):
                raise SlingshotError("the demo's step failed:\n" + "\n".join(map(": ".join, lines)))
            label, _, text = line.rstrip().partition(": ")
            lines.append((label, text))
        self._show_log("registered")
        for label, text in sorted(lines, key=lambda line: line[0]):
            if label.isdecimal() and text != "ready":
                _say(text)
        self._show_fm()

    def end_step(self, step: subprocess.Popen[str]) -> None:
        step.communicate(timeout=60)
        _say(f"srun exited with {step.returncode}")
        wait_for(lambda: not any(j["jobSteps"] for j in self._sim.jobs().values()), "the release")
        self._show_fm()

    def end_job(self, job: str) -> None:
        self._cluster.run("scancel", job)
        self._show_log("deleted")
        self._show_fm()

    def sweep_orphan(self) -> None:
        job = self._cluster.run("srun", "-N1", "printenv", "SLURM_JOB_ID").stdout.strip()
        record = self._sim.plant(f"{self._cluster.name}-{job}")
        _say(f"planted {record['jobID']} with {record['mcastLimit']} addresses")
        self._show_log(f"deleted {record['jobID']}")
        self._show_fm()

    def ride_out_outage(self) -> None:
        self._sim.stop()
        step = self.start_step(self.allocate())
        assert step.stdout
        _say(step.stdout.readline().rstrip())
        self._sim.start()
        _say("FM: started again")
        self.show_tasks(step)
        self.end_step(step)

    def _plugged_cluster(self, munged: Munged, address: str) -> Cluster:
        build_plugin(self.home / "lib")
        # Replies count from root, or from the user named here.
        arguments = [f"server={address}", f"munge_socket={munged.socket}"]
        arguments.append(f"daemon_user={self.home.stat().st_uid}")
        epilog = self.home / "epilog"
        epilog.write_text(f"#!/bin/sh\n{shlex.join([f'{self.home}/lib/{NOTIFY}', *arguments])}\n")
        epilog.chmod(0o755)
        line = f"optional {self.home}/lib/{PLUGIN} min_nodes=2 {' '.join(arguments)}"
        return Cluster(self.home / "slurm", munged, name="demo", plugstack=line, epilog=epilog)

    def _start_daemon(self, munged: Munged, address: str) -> Daemons:
        settings = {
            **self._sim.settings(),
            "hwcoll_addrs_per_job": 4,
            "hwcoll_num_nodes": 2,
            "listen": address,
            "munge_socket": munged.socket,
            "cleanup_period": 3,
            "state_dir": self.home / "state",
        }
        config = self.home / "slingshot.conf"
        config.write_text(config_text(settings))
        command = [sys.executable, "-m", "slingshot", "--config", str(config), "serve"]
        return Daemons([command], self._log, env=self._cluster.env)

    def _show_log(self, awaited: str) -> None:
        def new_lines() -> list[str]:
            lines = self._log.read_text().splitlines()[self._log_shown :]
            return lines if any(awaited in line for line in lines) else []

        for line in wait_for(new_lines, f'the daemon to log "{awaited}"'):
            _say(f"daemon: {line.split(' ', 2)[-1]}")
            self._log_shown += 1

    def _show_fm(self) -> None:
        for request in self._sim.requests():
            if request["method"] != "GET" and "/collectives/" in request["path"]:
                body = json.dumps(request["body"]) if request["body"] else ""
                _say(f"FM got: {request['method']} {request['path']} {body}".rstrip())
        self._sim.clear_requests()
        held = [
            f"{name} (quota {job['mcastLimit']}, addresses by step {job['jobSteps']})"
            for name, job in self._sim.jobs().items()
        ]
        _say(f"FM holds: {', '.join(held) or 'nothing'}")
