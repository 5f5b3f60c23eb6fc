"""verify, where this host reaches the daemon and the fabric manager and a node may not."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from slingshot.admin.verify import reach
from slingshot.admin.verify.task import SCRIPT, arguments_for, tasks_in
from slingshot.config import load_config
from slingshot.sandbox.network import free_port
from tests.support.daemon import ADMIN
from tests.support.site import PluggedCluster, Site, write_script
from tests.support.site import tasks_in as variables_in

pytestmark = pytest.mark.slurm

NAMES = "daemon.test", "fm.test"


def with_own(file, target, *argv):
    script = f'mount --bind "$0" {target} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, str(file), *map(str, argv)]


class NamedCluster(PluggedCluster):
    """Each node, and the administrator, has an /etc/hosts of its own."""

    def _start(self, name, commands, **options):
        if name == "slurmd":
            pairs = zip(self.nodes, commands, strict=True)
            commands = [with_own(self.hosts(node), "/etc/hosts", *argv) for node, argv in pairs]
        return super()._start(name, commands, **options)

    def hosts(self, host, lost=()):
        """The names that are `lost` lead to an address at which nothing listens."""
        lines = [f"127.0.0.{3 if name in lost else 1} {name}\n" for name in ("localhost", *NAMES)]
        path = self.directory / f"hosts-{host}"
        path.write_text("".join(lines))
        path.chmod(0o644)
        return path


@pytest.fixture(scope="module")
def named(make_public_dir, munged, plugin_dir, pki, stepmgr):
    with (
        NamedCluster(make_public_dir(), munged, plugin_dir, nodes=3, stepmgr=stepmgr) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        site.fm_url = site.start_sim().task_url.replace("127.0.0.1", "fm.test")
        site.server = f"daemon.test:{cluster.ports[0]}"
        site.start_daemon(fm_url=site.fm_url, cleanup_period=1)
        yield site


@pytest.fixture
def site(named):
    named.cluster.plug(server=named.server, hint=False)
    for node in named.cluster.nodes:
        named.cluster.hosts(node)
    yield named
    named.sim.clear_faults()
    named.cluster.cancel_all()


def verify(site, *arguments, **options):
    """The exit status, the findings' texts by their ids, and the host lists that are not empty."""
    argv = *ADMIN, "--config", site.directory / "slingshot.conf", "verify", "--json", *arguments
    hosts = site.cluster.hosts("admin")
    result = site.run(*with_own(hosts, "/etc/hosts", *argv), check=False, timeout=120, **options)
    assert result.stderr == ""
    document, texts = json.loads(result.stdout), {}
    for check in document["checks"]:
        line = f"{check['status']}: {check['detail']}; {check['remedy']}\n"
        texts[check["id"]] = texts.get(check["id"], "") + line
    lists = {kind: names for kind, names in (document["fleet"] or {}).items() if names}
    return result.returncode, texts, lists


def test_nodes_that_reach_neither_fail_as_their_batch_jobs_do(site):
    for node in site.cluster.nodes:
        site.cluster.hosts(node, lost=NAMES)
    assert variables_in(site.finish(site.submit(f"srun {site.show_env}", "-N2"))) == [{}, {}]
    status, texts, _ = verify(site, "--nodes=3")
    assert (status, texts["step"][:2], texts["node_step"][:7]) == (1, "ok", "skipped")
    daemon, manager = texts["reach"].splitlines()
    assert f"daemon at {site.server} (Connection refused) on 3 nodes: n[1-3]; check" in daemon
    assert f"manager at {site.fm_url} (cannot connect) on 3 nodes: n[1-3]; check" in manager
    site.wait_until_tidy()


def test_a_multicast_from_this_host_hides_no_nodes_fault(site):
    site.cluster.hosts("n1", lost=["daemon.test"])
    site.cluster.hosts("n3", lost=["fm.test"])
    status, texts, _ = verify(site, "--nodes=3", "--multicast")
    assert (status, texts["multicast"][:2], texts["job_released"][:2]) == (1, "ok", "ok")
    assert "launched from n2" in texts["node_step"]
    daemon, manager = texts["reach"].splitlines()
    assert daemon.startswith("failure: cannot reach the daemon")
    assert "1 node: n1;" in daemon
    assert manager.startswith("failure: cannot reach the fabric")
    assert "1 node: n3;" in manager


def test_every_node_of_a_list_must_reach_both(site):
    site.cluster.hosts("n2", lost=["daemon.test"])
    site.cluster.hosts("n3", lost=["fm.test"])
    status, _, lists = verify(site, "--nodelist=n[1-3]")
    assert (status, lists) == (1, {"sound": "n1", "no_daemon": "n2", "no_fm": "n3"})


def test_a_second_daemon_that_is_away_is_a_warning(site):
    away = f"daemon.test:{site.cluster.ports[1]}"
    site.cluster.plug(server=f"{site.server},{away}", hint=False)
    status, texts, lists = verify(site, "--nodelist=n1")
    assert (status, lists) == (0, {"sound": "n1", "doubtful": "n1"})
    assert texts["nodes.doubtful"].startswith("warning: cannot reach one daemon of several")
    assert away in texts["nodes.doubtful"]


def test_the_submitters_proxy_counts_and_its_password_is_not_shown(site):
    proxy = {"https_proxy": f"http://me:hunter2@127.0.0.1:{free_port()}"}
    status, texts, lists = verify(site, "--nodelist=n1", env=proxy)
    assert (status, lists, "hunter2" in str(texts)) == (1, {"no_fm": "n1"}, False)
    assert "https_proxy is set" in texts["nodes.no_fm"]
    assert verify(site, "--nodelist=n1", env=proxy | {"no_proxy": "fm.test"})[0] == 0


def test_a_launch_that_fails_only_on_the_node_is_found(site, public_dir):
    real = f'exec {shutil.which("srun")} "$@"'
    broken = '[ -z "$SLURMD_NODENAME" ] || { echo srun: error: no luck >&2; exit 1; }'
    write_script(public_dir / "srun", f"#!/bin/sh\n{broken}\n{real}\n")
    status, texts, _ = verify(site, env={"PATH": f"{public_dir}:{site.cluster.env['PATH']}"})
    assert (status, texts["reach"][:2]) == (1, "ok")
    assert texts["node_step"].startswith("failure: on n1, srun failed: ")
    assert "no luck" in texts["node_step"]


def faults(site, *, lacking=(), servers=None, env=None, **settings):
    """What the task's script finds on this host, without Slurm."""
    config = load_config(site.config("probe.conf", **settings))
    arguments = arguments_for("", servers or str(site.daemons[0].address), config)
    argv = [shutil.copy("/bin/sh", site.directory), "-c", SCRIPT, "sh", *arguments]
    for program in lacking:
        argv = with_own("/dev/null", shutil.which(program, path="/usr/bin:/bin"), *argv)
    env = {"PATH": "/usr/bin:/bin", **(env or {})}
    tasks = tasks_in(subprocess.check_output(argv, env=env, input="", text=True))
    return [f"{fault.kind}: {fault.detail}" for fault in reach.nodes_by_fault(tasks, config)]


def test_the_certificate_is_checked_as_task_cacert_says(site, pki, public_dir):
    ca = shutil.copy(pki.ca, public_dir / "ca.pem")
    ca.chmod(0o644)
    subprocess.run(["openssl", "rehash", public_dir], check=True)
    assert faults(site, task_cacert=ca) == faults(site, task_cacert=public_dir) == []
    (fault,) = faults(site, task_cacert="yes", env={"CURL_CA_BUNDLE": str(ca)})
    assert fault.startswith("no_fm")
    assert "not trusted" in fault
    ca.write_text("")
    assert "holds no certificate" in faults(site, task_cacert=ca)[0]


def test_an_answer_from_the_wrong_party_is_no_answer(site):
    (fault,) = faults(site, fm_url=site.sim.url)  # which wants a client certificate
    assert fault.startswith("no_fm")
    (fault,) = faults(site, servers=site.sim.url.removeprefix("https://"))
    assert fault.startswith("no_daemon")
    (fault,) = faults(site, fm_url=f"{site.sim.task_url}/typo")
    assert fault.startswith("doubtful")
    assert "HTTP 404, so its path is probably wrong" in fault
    for status in 500, 502:
        site.sim.add_fault("status", status=status, route="multicast", times=1)
        (fault,) = faults(site)
        assert (fault[:5], f"(HTTP {status})" in fault) == ("no_fm", True)


def test_what_a_missing_tool_leaves_untested_is_said(site):
    def kinds(*lacking, **options):
        return [fault.partition(":")[0] for fault in faults(site, lacking=lacking, **options)]

    (fault,) = faults(site, lacking=["curl"])
    assert fault.startswith("doubtful")
    assert "TLS and HTTP are untested" in fault
    nowhere = f"127.0.0.1:{free_port()}"
    assert "(Connection refused)" in faults(site, lacking=["curl"], fm_url=f"https://{nowhere}")[0]
    assert kinds("curl", env={"https_proxy": nowhere}) == kinds("bash") == ["unchecked"]
    assert kinds("bash", "curl") == ["unchecked", "unchecked"]
