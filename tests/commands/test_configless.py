"""On a node with no slurm.conf of its own, `run` and `explain` find the daemon that srun finds."""

import re
from contextlib import closing

import pytest

from tests.support.site import PluggedCluster, Site, tasks_in

pytestmark = pytest.mark.slurm

# In a mount namespace of its own, the controller's files are out of sight, and /etc/slurm has only
# what a package would put there. Before Slurm has a slurm.conf, it knows only MUNGE's usual socket.
LOGIN_NODE = """
set -e
mount -t tmpfs none /run
mkdir /run/munge
ln -s {munge} /run/munge/munge.socket.2
mount -t tmpfs none /etc/slurm
echo '# packaged' > /etc/slurm/plugstack.conf
if [ {files} = cached ]; then
    mkdir -p /run/slurm/conf
    cp {controller}/*.conf /run/slurm/conf
fi
cd /
mount -t tmpfs none {controller}
unset SLURM_CONF
export SLURM_CONF_SERVER=127.0.0.1:{port}
exec "$@"
"""


class ConfiglessCluster(PluggedCluster):
    def _conf_lines(self):
        return [line for line in super()._conf_lines() if not line.startswith("PlugStackConfig")]

    def start_controller(self):
        self.plug()  # slurmctld reads the files that it serves as it starts
        super().start_controller()


@pytest.fixture(scope="module")
def site(make_public_dir, munged, plugin_dir, pki, stepmgr):
    options = {"stepmgr": stepmgr, "extra_conf": ["SlurmctldParameters=enable_configless"]}
    with (
        ConfiglessCluster(make_public_dir(), munged, plugin_dir, **options) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        site.start_daemon()
        yield site


@pytest.mark.parametrize("files", ["fetched", "cached"])
def test_run_and_explain_find_the_daemon(site, public_admin, files):
    (port,) = re.findall(r"SlurmctldPort=(\d+)", site.cluster.conf.read_text())
    places = {"controller": site.cluster.directory, "munge": site.cluster.munged.socket}
    enter = LOGIN_NODE.format(files=files, port=port, **places)
    script = f"""
        {public_admin} run -- sh -c 'echo TASK - $(env | grep ^FI_CXI_)'
        {public_admin} explain $SLURM_JOB_ID
        {public_admin} --config {site.directory}/slingshot.conf doctor || true
    """
    salloc = "salloc", "-N2", "--hwcoll=require", "sh", "-ec", script
    output = site.run("unshare", "--mount", "sh", "-c", enter, "sh", *salloc).stdout
    (task,) = tasks_in(output)
    assert re.search(f"{task['FI_CXI_COLL_JOB_STEP_ID']} .* granted", output)
    doctors = {"fetched": "on slurmctld's host", "cached": "/run/slurm/conf/plugstack.conf:1"}
    assert doctors[files] in output
