"""verify --nodelist and --all-nodes, on nodes that each have a plugin and a line of their own."""

import json
import signal
from contextlib import closing

import pytest

from slingshot import __version__
from slingshot.admin.install import build
from slingshot.slurm.plugstack import PLUGIN
from slingshot.slurm.versions import installed_slurm_release
from tests.support.daemon import ADMIN
from tests.support.imaged import ImagedCluster
from tests.support.plugin_files import as_built_for_21_08
from tests.support.site import PATIENT, Site, tasks_in, write_script
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def fleet(make_public_dir, munged, plugin_dir, pki, stepmgr):
    small = "PartitionName=small Nodes=n[1-5] MaxNodes=2 State=UP"
    options = {"nodes": 6, "extra_conf": [small], "stepmgr": stepmgr}
    with (
        ImagedCluster(make_public_dir(), munged, plugin_dir, **options) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        site.start_daemon(constants=PATIENT)
        yield site


@pytest.fixture
def site(fleet):
    fleet.sim.clear_requests()
    fleet.cluster.reimage()
    yield fleet
    fleet.run("scontrol", "update", "NodeName=n[1-6]", "State=RESUME", check=False)
    fleet.cluster.cancel_all()
    fleet.config()


def verify(site, *arguments, **options):
    """The exit status, the host lists that are not empty, and the findings' texts by their ids."""
    result = site.admin("verify", "--json", *arguments, **options)
    assert result.stderr == ""
    document, texts = json.loads(result.stdout), {}
    for check in document["checks"]:
        texts[check["id"]] = f"{texts.get(check['id'], '')}{check['status']}: {check['detail']}\n"
    assert document["ok"] == (result.returncode == 0)
    lists = {kind: names for kind, names in (document["fleet"] or {}).items() if names}
    return result.returncode, lists, texts


def live_jobs(site):
    return site.run("squeue", "-h", "-a", "-t", "pending,running", "-o", "%i").stdout.split()


def test_sound_nodes_pass_in_batches_and_one_quota_is_reserved(site):
    status, lists, texts = verify(site, "--all-nodes", "--partition=small")
    assert (status, lists) == (0, {"sound": "n[1-5]"})
    assert all(text.startswith("ok") for text in texts.values())
    assert [method for method, _, _ in site.writes()] == ["POST", "PATCH", "PATCH", "DELETE"]
    assert live_jobs(site) == []


def test_each_kind_of_fault_is_named_and_the_grant_is_tried_on_sound_nodes(site, monkeypatch):
    monkeypatch.setattr(build, "__version__", "99")
    cluster = site.cluster
    (cluster.disk("n1") / PLUGIN).unlink()
    cluster.put("n2", PLUGIN, as_built_for_21_08(cluster.image / PLUGIN))
    cluster.put("n3", PLUGIN, build.compile_plugin()[PLUGIN])
    cluster.edit("n3", "plugstack.conf", "min_nodes=2", "min_nodes=8")
    cluster.put("n4", "plugstack.conf", b"")
    cluster.edit("n5", "plugstack.conf", "min_nodes=2", "require_wait=300 min_nodes=2\r")
    status, lists, texts = verify(site, "--all-nodes")
    assert status == 1
    assert lists == {"sound": "n[5-6]", "missing": "n[1,4]", "stale": "n[2-3]", "different": "n3"}
    assert "does not exist on 1 node: n1" in texts["nodes.missing"]
    assert "does not load it on 1 node: n4" in texts["nodes.missing"]
    assert f"Slurm 21.08, not {installed_slurm_release()} on 1 node: n2" in texts["nodes.stale"]
    assert f"99, not {__version__} on 1 node: n3" in texts["nodes.stale"]
    assert "min_nodes=8 (here 2)" in texts["nodes.different"]
    assert ("runs on n[5-6]" in texts["step"], texts["job_released"][:2]) == (True, "ok")

    # srun sets the variables too, so they alone would not show that a node lacks the plugin.
    status, _, texts = verify(site, "--nodes=6")
    assert (status, texts["variables"][:2]) == (1, "ok")
    assert ("failure: " in texts["plugins"], "from n3" in texts["node_step"]) == (True, True)
    assert "warning: plugstack.conf has min_nodes=8" in texts["plugins"]


def test_busy_and_drained_nodes_are_named_and_left_alone(site):
    blocker = site.allocate("-N2", "--nodelist=n[1-2]")
    site.run("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=fan State=IDLE")
    status, lists, texts = verify(site, "--all-nodes", "--wait=0")
    assert (status, lists) == (0, {"sound": "n[4-6]", "unchecked": "n[1-3]"})
    assert "warning: not checked (mixed) on 2 nodes: n[1-2]" in texts["nodes.unchecked"]
    assert "(drained) on 1 node: n3" in texts["nodes.unchecked"]

    result = site.admin("verify", "--nodelist=n[2-3] n4", "--wait=0")
    assert (result.returncode, live_jobs(site)) == (75, [str(blocker)])
    assert result.stdout.endswith("\nsound: n4\nunchecked: n[2-3]\n")
    assert result.stdout.count("needs 2 sound nodes") == 1
    assert "0 warned, 8 not checked" in result.stdout


def test_a_bad_argument_is_a_failure_as_it_costs_batch_jobs_their_collectives(site):
    site.cluster.edit("n1", "plugstack.conf", "min_nodes=2", "min_nodes=2 colour=red")
    job = site.submit(f"srun {site.show_env}", "-N2", "--nodelist=n[1-2]")
    assert tasks_in(site.finish(job)) == [{}, {}]
    status, _, texts = verify(site, "--nodes=6")
    assert status == 1
    assert texts["plugins"].startswith('failure: plugstack.conf has a bad argument "colour=red"')


def test_a_node_that_authenticates_otherwise_passes_only_by_a_launch_from_it(site):
    cluster, link = site.cluster, site.cluster.directory / "other-socket"
    # A required step spends it all on the missing socket.
    cluster.edit("n3", "plugstack.conf", "timeout_ms=30000", "timeout_ms=200")
    cluster.edit("n3", "plugstack.conf", str(cluster.munged.socket), str(link))
    status, _, texts = verify(site, "--nodes=6")
    assert (status, texts["node_step"][:15]) == (1, "failure: on n3,")
    assert texts["plugins"].startswith(f"failure: plugstack.conf has munge_socket={link}")

    link.symlink_to(cluster.munged.socket)
    cluster.edit("n3", "plugstack.conf", "timeout_ms=200", "timeout_ms=30000")
    status, _, texts = verify(site, "--nodes=6")
    assert (status, texts["plugins"][:7]) == (0, "warning")
    assert verify(site, "--nodelist=n[1-4]")[:2] == (0, {"sound": "n[1-4]", "doubtful": "n3"})
    assert verify(site, "--nodelist=n3")[:2] == (1, {"different": "n3"})  # too few for a launch


def test_a_bad_argument_on_this_host_alone_fails_its_step(site):
    site.cluster.plug(colour="red")
    try:
        status, _, texts = verify(site)
    finally:
        site.cluster.plug()
    assert (status, texts["step"][:7], "colour=red" in texts["step"]) == (1, "failure", True)


def start_verify(site, *arguments):
    config = site.directory / "slingshot.conf"
    return site.cluster.popen(*ADMIN, "--config", config, "verify", *arguments)


def test_a_busy_node_is_waited_for(site):
    blocker = site.allocate("-N1", "--nodelist=n1")
    process = start_verify(site, "--nodelist=n1")
    wait_for(site.sim.requests, "verify to begin")
    site.run("scancel", blocker)
    output, _ = process.communicate(timeout=100)
    assert (process.returncode, output.splitlines()[-1]) == (0, "sound: n1")


def test_a_node_that_fails_every_step_hides_no_other(site):
    site.cluster.put("n3", "plugstack.conf", b"required /absent/other.so\n")
    status, lists, _ = verify(site, "--nodelist=n[1-4]", "--nodes=6")
    assert (status, lists) == (75, {"sound": "n[1-2,4]", "unchecked": "n3"})


def test_a_node_that_fails_the_job_hides_no_other(site):
    site.cluster.put("n1", "plugstack.conf", b"required /absent/other.so\n")
    status, lists, _ = verify(site, "--nodelist=n[1-3]", "--nodes=6")
    assert (status, lists) == (75, {"sound": "n[2-3]", "unchecked": "n1"})


def test_a_reservations_nodes_are_checked_only_from_inside_it(site):
    terms = "StartTime=now", "Duration=60", "Users=root", "Nodes=n[2-3]", "Flags=maint"
    site.run("scontrol", "create", "reservation", "ReservationName=upkeep", *terms)
    try:
        wait_for(lambda: site.cluster.node_states()["n2"] == "maint", "the reservation to begin")
        inside = verify(site, "--all-nodes", "--reservation=upkeep", "--nodes=6")
        outside = verify(site, "--nodelist=n2")
    finally:
        site.run("scontrol", "delete", "ReservationName=upkeep")
    assert (inside[:2], outside[:2]) == ((0, {"sound": "n[2-3]"}), (75, {"unchecked": "n2"}))


def test_a_refusal_by_slurm_is_the_reason(site):
    status, lists, texts = verify(site, "--all-nodes", "--constraint=none")
    assert (status, lists) == (75, {"unchecked": "n[1-6]"})
    assert "Invalid feature" in texts["nodes.unchecked"]


def test_a_ca_that_users_cannot_read_is_found_by_root(site, pki):
    for node in "n1", "n2":
        site.cluster.put(node, "ca.pem", pki.ca.read_bytes())
    (site.cluster.disk("n2") / "ca.pem").chmod(0o600)
    site.config(task_cacert=site.cluster.image / "ca.pem")
    status, lists, _ = verify(site, "--nodelist=n[1-3]")
    assert (status, lists) == (1, {"sound": "n1", "unreadable_ca": "n[2-3]"})


def test_a_signal_cancels_the_surveys_job(site):
    write_script(site.directory / "srun", f"#!/bin/sh\ntouch {site.directory}/ran; exec sleep 99\n")
    config, path = site.directory / "slingshot.conf", site.cluster.env["PATH"]
    argv = *ADMIN, "--config", config, "verify", "--all-nodes"
    process = site.cluster.popen(*argv, env={"PATH": f"{site.directory}:{path}"})
    wait_for((site.directory / "ran").exists, "the step", 60)
    process.send_signal(signal.SIGTERM)
    assert process.communicate(timeout=60) == ("", "interrupted; no job is left\n")
    assert live_jobs(site) == []


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--nodelist=n[5-9]", "Slurm has no node n[7-9]"),
        ("--nodelist=n[1-", "is not a host list"),
        ("--nodelist=n[4-1]", "is not a host list"),
        ("--nodelist=x[1-60000]n[1-60000]", "is not a host list"),
        ("--nodelist=", "is not a host list"),
        ("--all-nodes --partition=none", "partition none does not exist"),
        ("--all-nodes --reservation=none", "reservation none does not exist"),
    ],
)
def test_a_mistake_is_a_usage_error(fleet, argument, words):
    result = fleet.admin("verify", *argument.split())
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
