"""A step gets what its user chose although plugstack.conf is not as it should be."""

import re
import shutil
from contextlib import closing

import pytest

from slingshot import VARIABLES
from tests.support.site import PluggedCluster, Site, reasons_in, tasks_in

pytestmark = pytest.mark.slurm

STEP = "FI_CXI_COLL_JOB_STEP_ID"


def run_required_step(site):
    result = site.run("srun", "-N2", "--hwcoll=require", site.show_env)
    assert ([len(task) for task in tasks_in(result.stdout)], result.stderr) == ([6, 6], "")


@pytest.mark.parametrize("end", ["\r", " \r"])
def test_a_crlf_line_works(site, end):
    site.start_daemon()
    site.cluster.set_plugstack("# ours\r\n" + site.cluster.plugstack.read_text().strip() + end)
    run_required_step(site)


@pytest.mark.parametrize("duplicate", ["copy", "link"])
def test_a_plugin_that_is_listed_twice_acts_once(site, duplicate):
    daemon = site.start_daemon()
    plugin, second = (d / "spank_slingshot.so" for d in (site.cluster.plugin_dir, site.directory))
    shutil.copy(plugin, second) if duplicate == "copy" else second.symlink_to(plugin)
    line = site.cluster.plugstack.read_text()
    site.cluster.set_plugstack(line + line.replace(str(plugin), str(second)))
    run_required_step(site)
    assert tasks_in(site.run("srun", "-N2", "--hwcoll=off", site.show_env).stdout) == [{}, {}]
    assert [method for method, _, _ in site.writes()].count("POST") == 1
    daemon.stop()
    assert len(reasons_in(site.run("srun", "-N2", "true"))) == 1


class UnevenCluster(PluggedCluster):
    """The last node has a slurm.conf of its own, which names a plugstack.conf that is not there."""

    def _start(self, name, commands, **options):
        if name == "slurmd":
            bare = self.directory / "bare.conf"
            bare.write_text(self.conf.read_text().replace("/plugstack.conf", "/absent.conf"))
            bare.chmod(0o644)
            commands[-1] += ["-f", str(bare)]
        return super()._start(name, commands, **options)


@pytest.fixture(scope="module")
def uneven_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    with UnevenCluster(make_public_dir(), munged, plugin_dir, stepmgr=stepmgr) as cluster:
        yield cluster


@pytest.fixture
def uneven_site(uneven_cluster, public_dir, pki):
    with closing(Site(uneven_cluster, public_dir, pki)) as site:
        yield site


def test_an_srun_without_the_plugin_cannot_run_a_large_required_step(uneven_site):
    site = uneven_site
    site.cluster.plug(min_nodes=3)
    srun = f"SLURM_CONF={site.cluster.directory}/bare.conf srun"
    steps = {
        "large": "-N3 -n6 -O --export=NONE",
        "small": "-N2",
        # Last, as the step manager of Slurm 24.11 sometimes misses the end of such a step.
        "mixed": f"-N1 {site.show_env} mixed : -N2",
    }
    script = "".join(
        f"{srun} {options} {site.show_env} {name}; echo {name} status $?\n"
        for name, options in steps.items()
    )
    options = "-w", "n[1-3]", "-N3", "--export=NONE"
    output = site.finish(site.submit(script, *options, "--hwcoll=require"))
    assert re.findall(r"status (\d)", output) == ["1", "0", "1"], output
    assert tasks_in(output) == tasks_in(output, "small") != []
    assert output.count("not available: the host that ran srun lacks the plugin") == 3 + 3
    relaxed = site.finish(site.submit(f"{srun} {site.show_env}", *options, "--hwcoll=auto"))
    assert tasks_in(relaxed) == [{}] * 3


def test_a_node_without_the_plugin_gets_what_the_others_get(uneven_site):
    site = uneven_site
    site.start_daemon(task_cacert="yes")
    job = site.allocate("-N4")
    srun = "srun", f"--jobid={job}", "--overlap", "-N4"
    stale = dict.fromkeys(VARIABLES, "stale")
    tasks = tasks_in(site.run(*srun, "--hwcoll=require", site.show_env, env=stale).stdout)
    assert tasks == [tasks[0]] * 4
    assert tasks[0]["FI_CXI_COLL_MCAST_TOKEN"] == site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    assert len(tasks[0]) == 7
    assert tasks_in(site.run(*srun, "--hwcoll=off", site.show_env, env=stale).stdout) == [{}] * 4
    for export in "NONE", "HOME", "ALL,FI_CXI_COLL_JOB_ID=stale":
        step = site.run(
            *srun,
            f"--export={export}",
            "/bin/sh",
            "-c",
            f"{site.show_env} ${{MINE:--}}",
            env={"MINE": "kept"},
        )
        exported = tasks_in(step.stdout, "kept" if "ALL" in export else "-")
        assert exported == [tasks[0] | {STEP: exported[0][STEP]}] * 4
    assert site.run(*srun, "--export=ALL,MINE=it's", "printenv", "MINE").stdout == "it's\n" * 4
    first, last = (("--export=NONE", "-N1", "-w", node, site.show_env) for node in ("n1", "n4"))
    for one, other in (first, last), (last[1:], first[1:]):
        mixed = tasks_in(site.run("srun", *one, ":", *other).stdout)
        assert (mixed[0], len(mixed[0])) == (mixed[1], 7)
    assert (
        tasks[0]["FI_CXI_COLL_MCAST_TOKEN"] not in (site.cluster.directory / "n4.log").read_text()
    )


def test_a_node_without_the_plugin_starts_no_task_of_a_refused_step(uneven_site):
    site = uneven_site
    site.cluster.plug(timeout_ms=300)  # no daemon runs
    (programs := site.directory / "programs").write_text(f"* {site.show_env}\n")
    steps = (
        f"-N4 {site.show_env}",
        f"-N4 -n4 --multi-prog {programs}",
        f"-N3 {site.show_env} : -N1 {site.show_env}",
    )
    script = "".join(f"srun {step}; echo status $?\n" for step in steps)
    script += f"srun --overlap --hwcoll=off {site.show_env} later"
    output = site.finish(site.submit(script, "-N4", "--hwcoll=require", "--hwcoll-wait=0"))
    assert re.findall(r"status (\d+)", output) == ["1"] * 3, output
    assert tasks_in(output) == tasks_in(output, "later") == [{}] * 4
    # Only a node that really lacks the plugin gets as far as the prolog.
    assert "--task-prolog failed" in output
