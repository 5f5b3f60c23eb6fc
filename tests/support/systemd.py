"""A Debian host with a live systemd, Slurm and MUNGE, in namespaces and a cgroup of its own.

    with Rig() as rig, Host() as host:
        host.start_slurm()
        host.install(*current_debs().glob("*.deb"))
        host.configure(rig.simulator())
        host.run("systemctl", "start", "slurm-slingshot")

Every Host starts from the same clean tree, and what it writes is thrown away. It shares the tests'
private network, and so reaches the simulator but no package mirror. Run one at a time.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from slingshot.sandbox.network import only_loopback_is_up
from tests.support.installed import CHECKOUT, run, run_online
from tests.support.packages import CACHE
from tests.support.site import tasks_in
from tests.support.waiting import wait_for

NODES = ["n1", "n2"]
SERVICE, SOCKET = "slurm-slingshot.service", "slurm-slingshot.socket"
STATE = "/var/lib/slurm-slingshot"
CONF = "/etc/slurm/slingshot.conf"
PLUGIN = "/usr/lib/slurm-slingshot/spank_slingshot.so"

_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
_SLURM_CONF = """\
ClusterName=prod
SlurmctldHost=node(127.0.0.1)
SlurmUser=slurm
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
KillWait=2
ReturnToService=2
MailProg=/bin/true
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmctldPidFile=/run/slurmctld.pid
SlurmdSpoolDir=/var/lib/slurm/%n
SlurmdPidFile=/run/slurmd-%n.pid
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
"""
# Debian's own unit runs one slurmd, and this host is several nodes.
_SLURMD_UNIT = """\
[Unit]
After=munge.service

[Service]
StateDirectory=slurm/%i
ExecStart=/usr/sbin/slurmd -D -s -N %i
Delegate=yes
KillMode=process
"""


class Host:
    def __init__(self, can_build=False):
        self._tree_options = ["--can-build"] if can_build else []

    def __enter__(self):
        assert only_loopback_is_up(), "systemd may boot only in the tests' private network"
        script = CHECKOUT / "scripts/systemd_tree.py"
        tree = run_online(sys.executable, script, "--cache", CACHE, *self._tree_options).strip()
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="systemd-")))
            cgroup = Path(tempfile.mkdtemp(prefix="slingshot-test-", dir=_own_cgroup()))
            cgroup.chmod(0o755)
            stack.callback(_remove_cgroup, cgroup)
            boot = "setpriv", "--pdeathsig=KILL", CHECKOUT / "scripts/boot-tree"
            parent = subprocess.Popen(
                [*boot, tree, scratch, cgroup], stdin=subprocess.DEVNULL, start_new_session=True
            )
            stack.enter_context(parent)
            # The kernel then ends systemd, and with it every process of the host.
            stack.callback(parent.send_signal, signal.SIGKILL)
            self._parent = parent
            self._pid = wait_for(lambda: _init_under(parent), "systemd to start")
            wait_for(self._has_booted, "systemd to finish booting", 120)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def pid(self):
        """systemd's. Once it has ended, the number could lead into this machine's own files."""
        assert self._parent.poll() is None, "the host's systemd has ended"
        return self._pid

    @property
    def enter(self):
        """The words that run a command inside."""
        return "nsenter", f"--target={self.pid}", "--all", "--root", "--wd"

    def _has_booted(self):
        state = self.run("systemctl", "is-system-running", check=False).stdout.strip()
        return state in ("running", "degraded")

    def path(self, inside):
        """Where this machine sees a file of the host. It must not pass an absolute link."""
        return Path(f"/proc/{self.pid}/root", str(inside).lstrip("/"))

    def write(self, inside, text, mode=0o644):
        path = self.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def copy_in(self, source, folder):
        """Copies a file or folder of this machine into `folder`, and returns its path there."""
        self.path(folder).mkdir(parents=True, exist_ok=True)
        run("cp", "-a", source, self.path(folder))
        return f"{folder}/{Path(source).name}"

    def popen(self, *argv, user=None):
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"] if user else []
        return subprocess.Popen(
            [*self.enter, *as_user, *map(str, argv)],
            env=_ENV,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *argv, user=None, check=True, timeout=120):
        process = self.popen(*argv, user=user)
        stdout, stderr = process.communicate(timeout=timeout)
        if check and process.returncode:
            log = self.run("journalctl", "--lines=30", "--no-pager", check=False).stdout
            raise AssertionError(f"{argv} exited with {process.returncode}:\n{stdout}{stderr}{log}")
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def show(self, unit, name):
        """One property of a unit, such as ActiveState."""
        return self.run("systemctl", "show", "--value", f"--property={name}", unit).stdout.strip()

    def journal(self, *matches):
        """The entries that journalctl finds, each as a dict of its fields."""
        self.run("journalctl", "--sync")
        lines = self.run("journalctl", "--output=json", *matches).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def install(self, *debs, check=True):
        inside = [self.copy_in(deb, "/var/tmp/debs") for deb in debs]
        apt = "apt-get", "-y", "--no-install-recommends", "-oDPkg::Options::=--force-unsafe-io"
        return self.run(*apt, "install", *inside, check=check)

    def start_slurm(self, names=NODES, extra_conf=""):
        """The cluster `prod` of these nodes, with no plugstack.conf, and the user alice."""
        node = "NodeName={} NodeHostname=node NodeAddr=127.0.0.1 CPUs=16 Port={}"
        nodes = "\n".join(node.format(name, 6900 + index) for index, name in enumerate(names))
        self.write("/etc/hosts", "127.0.0.1 localhost node\n")
        self.write("/etc/resolv.conf", "")
        self.write("/etc/slurm/slurm.conf", _SLURM_CONF.format(nodes=nodes) + extra_conf)
        # slurmd's v2 plugin refuses a kernel with both kinds. The v1 plugin stays idle here.
        self.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        self.write("/etc/systemd/system/slurmd@.service", _SLURMD_UNIT)
        self.run("useradd", "--create-home", "--user-group", "alice")
        self.run("systemctl", "daemon-reload")
        self.run("systemctl", "start", "munge", "slurmctld", *(f"slurmd@{n}" for n in names))

        def idle():
            return self.run("sinfo", "-h", "-tidle", "-o%D", check=False).stdout.strip()

        wait_for(lambda: idle() == str(len(names)), "every node to be idle", 90)

    def step(self, *options):
        """Runs a step of alice's that must get collectives, and returns each task's variables."""
        show = "sh", "-c", "echo TASK - $(env | grep -e ^FI_CXI -e ^SLURM_JOB_ID)"
        srun = self.run("srun", "-N2", "--hwcoll=require", *options, *show, user="alice")
        tasks = tasks_in(srun.stdout)
        assert ["FI_CXI_COLL_MCAST_TOKEN" in task for task in tasks] == [True, True], srun
        return tasks

    def settings_for(self, sim):
        """The keys of slingshot.conf that reach the simulator, whose files this copies in."""
        shutil.rmtree(self.path("/etc/fm"), ignore_errors=True)
        return {
            key: self.copy_in(value, "/etc/fm") if value.startswith("/") else value
            for key, value in sim.settings().items()
        }

    def configure(self, sim, **overrides):
        """Writes slingshot.conf, and the plugstack.conf that goes with it."""
        settings = self.settings_for(sim) | {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2}
        settings |= overrides
        self.write(CONF, "".join(f"{key}={value}\n" for key, value in settings.items()))
        port = str(settings.get("listen", 6825)).rpartition(":")[2]
        line = f"optional {PLUGIN} server=127.0.0.1:{port} min_nodes=2\n"
        self.write("/etc/slurm/plugstack.conf", line)


def _own_cgroup():
    mounts = run("findmnt", "--noheadings", "--list", "--types=cgroup2", "--output=TARGET").split()
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    (own,) = (line.removeprefix("0::/") for line in lines if line.startswith("0::"))
    return Path(mounts[0], own)


def _remove_cgroup(cgroup):
    events = cgroup / "cgroup.events"
    wait_for(lambda: "populated 0" in events.read_text(), "the host's processes to end")
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


def _init_under(parent):
    """systemd's process id, once the tree is its root. Until then, entering would not be safe."""
    assert parent.poll() is None, "scripts/boot-tree failed"
    listing = "ps", f"--ppid={parent.pid}", "--format=comm=,pid="
    words = subprocess.run(listing, capture_output=True, text=True).stdout.split()
    return words[:1] == ["systemd"] and int(words[1])
