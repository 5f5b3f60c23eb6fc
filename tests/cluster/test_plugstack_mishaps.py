"""A step gets what its user chose although plugstack.conf is not as it should be."""

import shutil
from contextlib import closing

import pytest

from slingshot import VARIABLES
from tests.support.site import PluggedCluster, Site, reasons_in, tasks_in

pytestmark = pytest.mark.slurm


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


@pytest.fixture
def uneven_site(make_public_dir, munged, plugin_dir, pki, stepmgr):
    with (
        UnevenCluster(make_public_dir(), munged, plugin_dir, stepmgr=stepmgr) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        yield site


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
    # One of the cases that the users' page lists. It also shows that n4 has no plugin.
    exported = tasks_in(site.run(*srun, "--export=NONE", site.show_env).stdout)
    assert sorted(map(len, exported)) == [0, 7, 7, 7]
    assert (
        tasks[0]["FI_CXI_COLL_MCAST_TOKEN"] not in (site.cluster.directory / "n4.log").read_text()
    )
