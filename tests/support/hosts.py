"""A cluster of separate hosts on one bridge, with configless Slurm, set up as a site would."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from slingshot.sandbox.network import enter_private_network
from slingshot.sandbox.processes import as_user, tail
from tests.support.cluster import JOIN, SHOW_ENV, write_script
from tests.support.installed import CHECKOUT, run
from tests.support.sandbox import Cluster
from tests.support.waiting import wait_for

DAEMON_PORT = 6825
LIBRARY = "/usr/lib/slurm-slingshot"
# `fm` is the bridge itself, so the simulator can run in the test's process. Nobody is `nowhere`.
ADDRESSES = {
    name: f"192.0.2.{number}"
    for number, name in enumerate(["fm", "nowhere", "ctl", "login", "n1", "n2", "n3"], 1)
}
_BRIDGE = "hosts"
_TO_NOWHERE = 100  # a routing table
_FIRST_WITH_SACKD = (23, 11)

_SLURM_CONF = """\
ClusterName=prod
SlurmctldHost=ctl
SlurmUser=slurm
SlurmctldParameters=enable_configless{stepmgr}
{auth}
StateSaveLocation=/var/lib/slurm/state
SlurmdSpoolDir=/var/lib/slurm/spool
SlurmctldPidFile=/var/lib/slurm/state/slurmctld.pid
EpilogSlurmctld={library}/slingshot-notify
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
NodeName={nodes} CPUs=16
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Host:
    """Has its own name, address, processes and files. Only the `shared` folders are common."""

    def __init__(self, name, scratch, shared):
        self.name = name
        scratch.mkdir()
        boot = [CHECKOUT / "scripts/boot-host", name, scratch, *shared]
        self._parent = subprocess.Popen(as_user(None, boot), stdout=subprocess.PIPE, text=True)
        with self._parent.stdout as output:
            assert output.readline() == "up\n", f"{name} did not start"
        parent = self._parent.pid
        self._pid = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())

    def command(self, *argv, user=None, folder="/"):
        """The words that run a program on this host."""
        enter = "nsenter", f"--target={self._pid}", "--net", "--uts", "--ipc", "--mount", "--pid"
        return [*enter, *as_user(user, ["env", f"--chdir={folder}", *map(str, argv)])]

    def run(self, *argv, **options):
        return run(*self.command(*argv), **options)

    def write(self, path, text, mode=644, owner="root"):
        install = "install", "-D", f"--mode={mode}", f"--owner={owner}", "/dev/stdin", path
        self.run("sh", "-c", 'cat | "$@"', "sh", *install, input=text)

    def connect(self):
        peer = "peer", "name", "eth0", "netns", self._pid
        run("ip", "link", "add", "name", self.name, "master", _BRIDGE, "up", "type", "veth", *peer)
        commands = f"""
            link set lo up
            link set eth0 up
            address add {ADDRESSES[self.name]}/24 dev eth0
            neighbour add {ADDRESSES["nowhere"]} lladdr 02:00:00:00:00:01 dev eth0
            route add default via {ADDRESSES["nowhere"]} table {_TO_NOWHERE}
        """
        self.run("ip", "-batch", "-", input=commands)
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        self.write("/etc/hosts", "".join(f"{address} {name}\n" for name, address in names.items()))
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")

    @contextmanager
    def losing(self, *selector):
        """The packets that this `ip rule` selects leave the host, and are never heard of again."""
        self.run("ip", "rule", "add", *selector, "table", _TO_NOWHERE)
        try:
            yield
        finally:
            self.run("ip", "rule", "delete", *selector, "table", _TO_NOWHERE)

    def stop(self):
        os.kill(self._pid, signal.SIGTERM)  # the kernel then kills all its other processes
        self._parent.wait()


class HostsCluster(Cluster):
    """The controller `ctl`, `login`, and nodes n1 to n3. Commands run on `login` unless told.

    It runs on auth/slurm where Slurm has that, and otherwise on MUNGE.
    """

    def __init__(self, directory, plugin_dir, admin, shared=(), **options):
        super().__init__(directory, None, nodes=3, **options)
        self.has_sackd = self.release >= _FIRST_WITH_SACKD
        self.show_env, self.join = self.workdir / "show-env", self.workdir / "join"
        self.env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        self.hosts = {}
        self._plugin_dir, self._admin = plugin_dir, admin
        self._shared = self.workdir, plugin_dir, admin.parent, *shared
        self._stack = ExitStack()

    def start(self):
        try:
            self._boot()
            self._install()
            self._start_slurm()
        except BaseException:
            print(self.logs())
            self.stop()
            raise

    def stop(self):
        super().stop()
        self._stack.close()

    def popen(self, *argv, host="login", user=None, env=None, **options):
        # The controller has the only slurm.conf.
        source = {"SLURM_CONF_SERVER": "ctl"}
        if host == "ctl":
            source = {"SLURM_CONF": "/etc/slurm/slurm.conf"}
        command = self.hosts[host].command(*argv, user=user, folder=self.workdir)
        return super().popen(*command, env=source | (env or {}), **options)

    def serve(self, host, program, *arguments, user=None):
        """Starts a daemon. Returns its process, and its log."""
        log = self.directory / f"{host}-{program}.log"
        with log.open("w") as output:
            options = {"host": host, "user": user, "stdout": output, "stderr": output}
            return self.popen(program, *arguments, **options), log

    def logs(self):
        return "\n".join(map(tail, sorted(self.directory.glob("*.log"))))

    def cut_from_daemon(self, host):
        """Slurm's own traffic to the controller still passes."""
        return self.hosts[host].losing("ipproto", "tcp", "dport", DAEMON_PORT)

    def cut_from_fm(self, host):
        return self.hosts[host].losing("to", ADDRESSES["fm"])

    def _boot(self):
        self.workdir.mkdir()
        self.workdir.chmod(0o1777)
        write_script(self.show_env, SHOW_ENV)
        write_script(self.join, JOIN)
        enter_private_network()
        run("ip", "link", "add", "name", _BRIDGE, "up", "type", "bridge")
        self._stack.callback(run, "ip", "link", "delete", "dev", _BRIDGE)
        # Unless it has a MAC address of its own, a bridge changes it as its ports come and go.
        run("ip", "link", "set", "dev", _BRIDGE, "address", "02:00:00:00:00:02")
        run("ip", "address", "add", f"{ADDRESSES['fm']}/24", "dev", _BRIDGE)
        for name in "ctl", "login", *self.nodes:
            self.hosts[name] = host = Host(name, self.directory / name, self._shared)
            self._stack.callback(host.stop)
            host.connect()

    def _install(self):
        """Every host gets the plugin and the key. Compute nodes get no slingshot-admin."""
        key = os.urandom(64).hex()
        for name, host in self.hosts.items():
            host.run("cp", "-aT", self._plugin_dir, LIBRARY)
            if name not in self.nodes:
                host.run("ln", "-sf", self._admin, "/usr/local/bin/slingshot-admin")
            if self.has_sackd:
                host.write("/etc/slurm/slurm.key", key, 600, "slurm")
                host.run("install", "-d", "--owner=slurm", "/run/slurm", "/run/slurmctld")
            else:
                host.write("/etc/munge/munge.key", key, 600, "munge")
                host.run("install", "-d", "--owner=munge", "/run/munge")
        auth = "AuthType=auth/slurm\nCredType=cred/slurm" if self.has_sackd else ""
        stepmgr = ",enable_stepmgr\nPrologFlags=contain" if self.stepmgr else ""
        values = {"auth": auth, "stepmgr": stepmgr, "nodes": ",".join(self.nodes)}
        line = f"optional {LIBRARY}/spank_slingshot.so server=ctl:{DAEMON_PORT} min_nodes=2"
        files = {
            "slurm.conf": _SLURM_CONF.format(library=LIBRARY, **values),
            "plugstack.conf": f"{line} auth=slurm\n" if self.has_sackd else f"{line}\n",
            "cgroup.conf": "CgroupPlugin=disabled\n" if self.release >= (24, 5) else "",
        }
        for name, text in files.items():
            self.hosts["ctl"].write(f"/etc/slurm/{name}", text)
        self.hosts["ctl"].run("install", "-d", "--owner=slurm", "/var/lib/slurm/state")

    def _start_slurm(self):
        def wait_until_it_works(host, *argv):
            def works():
                return self.run(*argv, host=host, check=False).returncode == 0

            wait_for(works, f"{argv[0]} to work on {host}", 120)

        for name in () if self.has_sackd else self.hosts:
            seed = "--seed-file=/run/munge/seed"
            self.serve(name, "munged", "--foreground", seed, user="munge")
            wait_until_it_works(name, "munge", "--no-input")
        self.serve("ctl", "slurmctld", "-D", user="slurm")
        wait_until_it_works("ctl", "scontrol", "ping")
        for name in self.nodes:
            self.serve(name, "slurmd", "-D", "--conf-server=ctl")
        if self.has_sackd:
            self.serve("login", "sackd", "-D", "--conf-server=ctl", user="slurm")
        wait_until_it_works("login", "scontrol", "ping")
        wait_for(self._all_idle, "all nodes to be idle", 120)
