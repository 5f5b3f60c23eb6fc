"""job_submit.lua inside a real slurmctld, called from a site's own script."""

import shutil
from pathlib import Path

import pytest

from tests.support.site import PluggedCluster
from tests.support.users import USER

pytestmark = pytest.mark.slurm

SCRIPT = Path(__file__).parents[1] / "slurm-conf/job_submit.lua"
INHERITED = {"SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll": "require"}
# The dofile comes last, where it could do most harm.
SITE_SCRIPT = """
local hwcoll
function slurm_job_submit(job_desc, part_list, uid)
    job_desc.comment = "seen by the site"
    return hwcoll.submit(job_desc, part_list, uid)
end
function slurm_job_modify(job_desc, job_rec, part_list, uid)
    return hwcoll.modify(job_desc, job_rec, part_list, uid)
end
hwcoll = dofile("%s/hwcoll.lua")
hwcoll.min_nodes = 2
"""


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    home = make_public_dir()
    shutil.copy(SCRIPT, home / "hwcoll.lua")
    (home / "job_submit.lua").write_text(SITE_SCRIPT % home)
    (home / "more.conf").write_text('licenses = "cad:9,hwcoll:4,hwcoll2:1,fem:9" # ours\n')
    conf = ["JobSubmitPlugins=lua", "Include more.conf", "PartitionName=big Nodes=ALL MinNodes=2"]
    with PluggedCluster(home, munged, plugin_dir, stepmgr=stepmgr, extra_conf=conf) as cluster:
        yield cluster


def sbatch(site, options, **more):
    return site.run("sbatch", "--parsable", "-H", *options.split(), "--wrap=true", **more)


def licences(site, job):
    """Of each component or array element."""
    rows = site.run("squeue", "-h", "-r", "-j", job, "-S", "i", "-o", "%W").stdout.split()
    return [row.replace("(null)", "") for row in rows]


def update(site, job, *changes, user=USER):
    return site.run("scontrol", "update", f"JobId={job}", *changes, user=user, check=False)


def test_takes_one_licence_only_where_it_is_needed(site):
    expected = {
        "-N2": [""],
        "-N2 --hwcoll=auto": [""],
        "-N2 --hwcoll=off": [""],
        "-N2 --hwcoll=require": ["hwcoll:1"],
        "-N2 --hwcoll=require -L cad:2,fem": ["cad:2,fem,hwcoll:1"],
        "-N2 --hwcoll=require -L hwcoll": ["hwcoll"],
        "-N2 --hwcoll=require -L hwcoll:2,cad": ["hwcoll:2,cad"],
        "-N2 --hwcoll=require -L hwcoll:0": ["hwcoll:0,hwcoll:1"],
        "-N2 --hwcoll=require -L hwcoll2": ["hwcoll2,hwcoll:1"],
        "-N2 --hwcoll=require --array=1-2": ["hwcoll:1", "hwcoll:1"],
        "--hwcoll=require": [""],
        "--hwcoll=require -N1 -n8 -L cad": ["cad"],
        "--hwcoll=require -N1-2": ["hwcoll:1"],
        "--hwcoll=require -n2": ["hwcoll:1"],
        "--hwcoll=require -w n[1-2]": ["hwcoll:1"],
        "--hwcoll=require -p main,big": ["hwcoll:1"],
        "--hwcoll=require -N1 : -N1 : -N2": ["hwcoll:1", "", ""],
        "--hwcoll=require -N1 : --hwcoll=require -N1 -L hwcoll": ["hwcoll:1", ""],
    }
    results = {options: sbatch(site, options) for options in expected}
    assert {o: licences(site, int(r.stdout)) for o, r in results.items()} == expected
    assert not any("slingshot" in result.stderr for result in results.values())
    assert set(site.run("squeue", "-h", "-o", "%k").stdout.splitlines()) == {"seen by the site"}


def test_every_way_to_submit_is_seen(site):
    site.start_daemon()
    show = "sh", "-c", "squeue -h -j $SLURM_JOB_ID -o %W"
    assert site.run("salloc", "-N2", "--hwcoll=require", *show).stdout == "hwcoll:1\n"
    assert site.run("srun", "-N2", "--hwcoll=require", *show).stdout == "hwcoll:1\n" * 2
    job = site.submit("#SBATCH --hwcoll=require\ntrue", "-N2", "-H", "--export=NONE")
    assert licences(site, job) == ["hwcoll:1"]


def test_an_inherited_choice_counts_unless_overridden(site):
    expected = {"-N2": ["hwcoll:1"], "-N2 --hwcoll=auto": [""], "--hwcoll=off -N1 : -N1": ["", ""]}
    jobs = {options: int(sbatch(site, options, env=INHERITED).stdout) for options in expected}
    assert {options: licences(site, job) for options, job in jobs.items()} == expected


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("-N2 --hwcoll=require -L cad|fem", "name one of them"),
        ("-N2 --hwcoll=require -L cad|hwcoll", "name one of them"),
        ("-N1 : -N1 --hwcoll=require", "with the first component"),
    ],
)
def test_what_cannot_be_licensed_is_refused_with_a_remedy(site, options, remedy):
    result = sbatch(site, options, check=False)
    assert result.returncode == 1
    assert remedy in result.stderr


def test_a_pending_job_keeps_or_gains_the_licence_through_updates(site):
    job = int(sbatch(site, "-N2 --hwcoll=require -L cad", user=USER).stdout)
    for change, expected in [
        ("Licenses=fem:2", "fem:2,hwcoll:1"),
        ("Comment=x", "fem:2,hwcoll:1"),
        ("Licenses=", "hwcoll:1"),
    ]:
        assert update(site, job, change).returncode == 0
        assert licences(site, job) == [expected]
    update(site, job, "Licenses=cad", user="root")
    assert licences(site, job) == ["cad"]

    small = int(sbatch(site, "-N1 --hwcoll=require -L cad", user=USER).stdout)
    assert update(site, small, "NumNodes=2-2").returncode == 0
    assert licences(site, small) == ["cad,hwcoll:1"]

    mixed = int(sbatch(site, "--hwcoll=require -N1 : -N1", user=USER).stdout)
    update(site, mixed, "Licenses=cad")
    assert ["hwcoll" in row for row in licences(site, mixed)] == [True, False]


def test_a_running_job_cannot_hand_its_licence_on(site):
    job = site.allocate("-N2", "--hwcoll=require", user=USER)
    assert update(site, job, "Licenses=").returncode == 1
    assert licences(site, job) == ["hwcoll:1"]


def test_an_undefined_licence_is_explained(public_dir, munged, plugin_dir):
    shutil.copy(SCRIPT, public_dir)
    conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll2:1 # hwcoll:1"]
    with PluggedCluster(public_dir, munged, plugin_dir, nodes=1, extra_conf=conf) as cluster:
        result = sbatch(cluster, "--hwcoll=require", check=False)
        assert result.returncode == 1
        assert "ask your administrator to add Licenses=hwcoll:N" in result.stderr
        assert sbatch(cluster, "--hwcoll=auto").stderr == ""
