"""Real Open MPI and Apptainer on separate hosts, by the recipes of the users' page."""

import re
import shutil
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from slingshot.model import VARIABLES
from slingshot.sim import Simulator
from tests.support.conda import conda_prefix
from tests.support.debian import unpacked
from tests.support.hosts import ADDRESSES, HostsCluster
from tests.support.hosts_site import HostsSite
from tests.support.installed import CHECKOUT
from tests.support.mpi import RANKS_SOURCE, STEP, run_ranks
from tests.support.packages import CACHE
from tests.support.site import tasks_in, write_script
from tests.support.users import USER

REQUIRE = "--hwcoll=require"
ADVICE = "start the program with srun, or with `slingshot-admin run -- mpirun ...`"
ONE_ON_EACH = "--ntasks-per-node=1"
# The hosts have plain Ethernet, and fewer cores than Slurm is told.
MPI_SETTINGS = {
    "OMPI_CC": "gcc",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_mca_base_component_show_load_errors": "0",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# Like ssh, it runs the command on that host, with none of the caller's environment.
STAND_IN_SSH = """#!/bin/sh
until [ "${1#n[0-9]}" = "" ]; do shift; done
node=$1; shift
exec srun --overlap --hwcoll=off --nodes=1 --ntasks=1 --nodelist=$node \\
    env -i HOME="$HOME" PATH=/usr/bin:/bin sh -c "$*"
"""
# Reports and waits as ranks.c does, for a container that has lost PMIx's variables too.
STAND_IN_RANK = """#!/bin/sh
echo TASK - ranks=3 node=$(uname -n) $(env | grep ^FI_CXI_)
until [ -e "$1" ]; do sleep 0.1; done
"""


class OpenMpiCluster(HostsCluster):
    """Only its nodes get Debian's Open MPI and PMIx: this machine's mpiexec is to stay MPICH's."""

    def _install(self):
        super()._install()
        root = unpacked("openmpi-bin", "libopenmpi-dev")
        for node in self.nodes:
            self.hosts[node].run("cp", "-a", root / "usr", "/")


class OpenMpi(NamedTuple):
    ranks: Path
    env: dict[str, str]
    daemon: str
    over_ssh: dict[str, str]
    forwarding: str  # the page's command for ssh


def from_the_page(pattern):
    (command,) = re.findall(rf"(?m)^{pattern}$", (CHECKOUT / "docs/users.md").read_text())
    return command


@pytest.fixture(scope="module")
def cluster(make_public_dir, plugin_dir, public_admin):
    CACHE.mkdir(parents=True, exist_ok=True)
    with OpenMpiCluster(make_public_dir(), plugin_dir, public_admin, shared=[CACHE]) as cluster:
        yield cluster


@pytest.fixture
def site(cluster, public_dir, pki):
    with (
        Simulator(public_dir, pki=pki, host=ADDRESSES["fm"]) as sim,
        closing(HostsSite(cluster, sim)) as site,
    ):
        site.start_daemon()
        yield site


@pytest.fixture(scope="module", params=["4.1", "5.0"])
def mpi(request, cluster, public_admin):
    (folder := cluster.workdir / request.param).mkdir()
    folder.chmod(0o755)
    ssh = write_script(folder / "ssh", STAND_IN_SSH)
    if request.param == "4.1":
        mpicc, mpirun, daemon = "/usr/bin/mpicc.openmpi", "/usr/bin/mpirun.openmpi", "orted"
        over_ssh = {"OMPI_MCA_plm": "rsh", "OMPI_MCA_plm_rsh_agent": str(ssh)}
        over_ssh["OMPI_MCA_orte_leave_session_attached"] = "1"  # or its step would end
        forwarding = from_the_page("slingshot-admin run -- sh -c 'exec mpirun .*")
    else:
        programs = conda_prefix("openmpi=5.0") / "bin"
        mpicc, mpirun, daemon = programs / "mpicc", programs / "mpirun", "prted"
        over_ssh = {"PRTE_MCA_plm": "ssh", "PRTE_MCA_plm_ssh_agent": str(ssh)}
        over_ssh["PRTE_MCA_prte_leave_session_attached"] = "1"
        forwarding = "slingshot-admin run -- mpirun -x 'FI_CXI_*' ./solver"
    write_script(folder / "mpirun", f'#!/bin/sh\nexec {mpirun} "$@"\n')
    path = f"{folder}:{public_admin.parent}:/usr/bin:/bin"
    env = MPI_SETTINGS | {"PATH": path, "HOME": str(cluster.workdir)}
    assert f" {request.param}." in cluster.run("mpirun", "--version", host="n1", env=env).stdout
    source = shutil.copy(RANKS_SOURCE, folder)
    cluster.run(mpicc, source, "-o", folder / "ranks", host="n1", env=env)
    return OpenMpi(folder / "ranks", env, daemon, over_ssh, forwarding)


def solve(site, mpi, command, *options, through, env=None):
    script = command.replace("./solver", f"{mpi.ranks} go")
    env = mpi.env | (env or {})
    return run_ranks(site, script, ONE_ON_EACH, *options, through=through, env=env)


def test_srun_with_pmix_gives_the_steps_variables(site, mpi):
    assert solve(site, mpi, "srun --mpi=pmix ./solver", REQUIRE, through="--mpi=pmix")[STEP] == "0"


def test_mpirun_under_run_gives_every_rank_those_of_run(site, mpi):
    # Its srun leaves out mpirun's own node.
    command, srun = "slingshot-admin run -- mpirun ./solver", "\0--nodelist=n2,n3\0"
    assert solve(site, mpi, command, REQUIRE, through=srun)[STEP].startswith("run-")


def test_mpirun_alone_gives_no_rank_any(site, mpi):
    assert solve(site, mpi, "mpirun ./solver", through=mpi.daemon) == {}
    assert site.writes() == []


def test_mpirun_alone_fails_under_require_and_says_what_to_run(site, mpi):
    job = site.submit(f"mpirun {mpi.ranks}", "-N3", ONE_ON_EACH, REQUIRE, user=USER, env=mpi.env)
    site.wait_for_state(job, "FAILED")
    assert ADVICE in site.output(job)
    assert not tasks_in(site.output(job))


def test_over_ssh_the_recipe_carries_the_variables(site, mpi):
    ranks = solve(site, mpi, mpi.forwarding, REQUIRE, through="\0--hwcoll=off\0", env=mpi.over_ssh)
    assert ranks[STEP].startswith("run-")


def test_over_ssh_the_recipe_is_needed(site, mpi):
    script = f"slingshot-admin run -- mpirun {site.show_env}"
    job = site.submit(script, "-N3", ONE_ON_EACH, REQUIRE, user=USER, env=mpi.env | mpi.over_ssh)
    assert sorted(map(len, tasks_in(site.finish(job)))) == [0, 0, len(VARIABLES)]


class Container(NamedTuple):
    image: Path
    env: dict[str, str]


@pytest.fixture(scope="module")
def container(cluster):
    """The image is a folder of mount points, which borrows the node's programs."""
    image = cluster.workdir / "image"
    folders = "usr", "etc", "dev", "proc", "sys", "tmp", "var/tmp"
    cluster.run("mkdir", "-p", *(image / name for name in folders), umask=0o022)
    for name in "bin", "lib", "lib64":
        (image / name).symlink_to(f"usr/{name}")
    path = f"{conda_prefix('apptainer=1.4')}/bin:/usr/bin:/bin"
    return Container(image, {"PATH": path, "APPTAINER_BIND": f"/usr,{CACHE},{cluster.workdir}"})


def names_that_arrive(site, container, options=""):
    """By the page's own check, whose grep fails if it finds none."""
    check = from_the_page("srun apptainer exec image.sif .*")
    script = check.replace("image.sif", f"{options} {container.image}") + " || :"
    output = site.finish(site.submit(script, "-N3", REQUIRE, user=USER, env=container.env))
    names = re.findall(r"(?m)^FI_CXI_\w+$", output)
    assert names or output.count("Exited with exit code 1\n"), output
    return sorted(names)


def test_a_plain_container_gets_the_variables(site, container):
    assert names_that_arrive(site, container) == sorted(VARIABLES * 3)


def test_mpi_in_a_plain_container_needs_nothing(site, mpi, container):
    command = f"srun --mpi=pmix apptainer exec {container.image} ./solver"
    assert solve(site, mpi, command, REQUIRE, through="Apptainer", env=container.env)[STEP] == "0"


@pytest.mark.parametrize("option", ["--cleanenv", "--containall", "--compat"])
def test_a_cleared_container_gets_only_what_is_exported_again(site, container, option):
    assert names_that_arrive(site, container, option) == []
    folder = site.cluster.workdir
    again = write_script(
        folder / "again", from_the_page(r"#!/bin/sh\nfor name in (?:.*\n)+?exec .*")
    )
    rank = write_script(folder / "rank", STAND_IN_RANK)
    script = f"srun {again} apptainer exec {option} {container.image} {rank} {folder}/go"
    assert run_ranks(site, script, REQUIRE, through="Apptainer", env=container.env)[STEP] == "0"
