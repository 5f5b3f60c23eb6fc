"""A cluster on the Slurm that `make test-stock` builds, which has switch/hpe_slingshot."""

import os
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from slingshot.errors import SlingshotError
from slingshot.sandbox.processes import find_program
from tests.support.cluster import PluggedCluster, write_script
from tests.support.sandbox import slurm_release
from tests.support.site import tasks_in
from tests.support.switch import SwitchCluster
from tests.support.waiting import wait_for

BUILD = Path(os.environ.get("STOCK_SLURM", "/var/cache/slurm-slingshot/stock"))
VNIS = range(1024, 4096)
ONLY_VNIS = f"vnis={VNIS[0]}-{VNIS[-1]}"
# This release's plugin has no keys for mTLS.
SIMULATOR = {"mtls": False}
# Like show-env, but with the VNI too.
_SHOW_ALL = """#!/bin/sh
echo TASK "${1:--}" $(env | grep -e ^FI_CXI_ -e ^SLINGSHOT_VNIS= | sort)
"""


def is_built():
    return (BUILD / "built").exists()


@contextmanager
def on_path():
    """Clusters, daemons and plugins that are made meanwhile use that Slurm."""
    if not is_built():
        raise SlingshotError(f"{BUILD} holds no finished build", remedy="run `make test-stock`")
    path = os.pathsep.join([f"{BUILD}/bin", f"{BUILD}/sbin", os.environ["PATH"]])
    slurm_release.cache_clear()
    try:
        with patch.dict(os.environ, PATH=path):
            yield
    finally:
        slurm_release.cache_clear()


def with_collectives(sim, threshold=2):
    """The SwitchParameters with which Slurm's own plugin serves collectives."""
    settings = sim.settings()
    # slurmctld reads the password as SlurmUser.
    secrets = Path(settings["fm_authdir"])
    for path in secrets, *secrets.iterdir():
        shutil.chown(path, "slurm")
    keys = [f"{key}={settings[key]}" for key in ("fm_url", "fm_auth", "fm_authdir")]
    return ",".join([ONLY_VNIS, *keys, "hwcoll_addrs_per_job=4", f"hwcoll_num_nodes={threshold}"])


def vni_and_grant(output, tasks=2):
    """The VNI and the FI_CXI_* variables of a step's tasks, which must all have got the same."""
    first, *others = tasks_in(output)
    assert others == [first] * (tasks - 1), output
    vni = int(first.pop("SLINGSHOT_VNIS"))
    assert vni in VNIS
    return vni, first


class StockCluster(PluggedCluster):
    SWITCH_TYPE = ("SwitchType=switch/hpe_slingshot",)

    def __init__(self, *arguments, parameters=ONLY_VNIS, extra_conf=(), **options):
        lines = [*self.SWITCH_TYPE, f"SwitchParameters={parameters}", *extra_conf]
        super().__init__(*arguments, extra_conf=lines, **options)
        self._nic_log = self.directory / "nic.log"
        self._nic_log.touch()
        self.env["PRETEND_NIC_LOG"] = str(self._nic_log)
        self._slurmd, self._restarts = "slurmd", 0
        self.show_env = write_script(self.directory / "show-env", _SHOW_ALL)

    def open_vnis(self):
        """The VNI of each service that a slurmstepd has opened on the NIC, and not closed."""
        services = {}
        for verb, service, *vni in map(str.split, self._nic_log.read_text().splitlines()):
            if verb == "open":
                services[service] = int(*vni)
            else:
                del services[service]
        return list(services.values())

    def wait_for_steps(self, job, count):
        """A step manager has few VNIs, and a restart must not catch a step that gives one back."""

        def numbered():
            return re.findall(
                rf"StepId={job}\.[0-9]", self.run("scontrol", "show", "step", job).stdout
            )

        wait_for(lambda: len(numbered()) == count, f"job {job} to have {count} step(s)")

    def restart_with(self, parameters):
        """Changes SwitchParameters, and restarts every slurmd and then slurmctld. Jobs run on."""
        pids = self._daemons[self._slurmd].pids
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "slurmd to end")
        lines = self.conf.read_text().splitlines()
        kept = [line for line in lines if not line.startswith("SwitchParameters=")]
        self.conf.write_text("\n".join([*kept, f"SwitchParameters={parameters}", ""]))
        # The earlier keeper stays, because running steps are its children.
        self._restarts += 1
        self._slurmd = f"slurmd{self._restarts}"
        commands = [[find_program("slurmd"), "-D", "-N", node] for node in self.nodes]
        self._start(self._slurmd, commands, grace=0).wait_until(self._all_restarted)
        self.restart_controller()

    def restart_controller(self):
        self.stop_controller()
        self.start_controller()
        # A step that is asked for before its nodes have registered again waits a minute or more.
        wait_for(self._all_registered, "the nodes to register", 60)

    def _all_restarted(self):
        logs = (self.directory / f"{node}.log" for node in self.nodes)
        return all(log.read_text().count("slurmd started on") > self._restarts for log in logs)

    def _all_registered(self):
        return "SlurmdStartTime=None" not in self.run("scontrol", "show", "nodes").stdout


class Wrapped(SwitchCluster, StockCluster):
    """Our switch plugin round Slurm's own."""

    SWITCH_TYPE = ()
