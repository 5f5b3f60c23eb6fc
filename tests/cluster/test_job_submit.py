"""job_submit.lua inside a real slurmctld, called from a site's own script."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.headers import MODES, script_with
from tests.support.sandbox import slurm_release
from tests.support.site import PluggedCluster, tasks_in
from tests.support.users import USER

pytestmark = pytest.mark.slurm

SCRIPT = Path(__file__).parents[2] / "slurm-conf/job_submit.lua"
INHERITED = {"SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll": "require"}
# A site's own script. It loads ours last, where ours could overwrite the site's functions.
SITE_SCRIPT = """
local hwcoll
function slurm_job_submit(job_desc, part_list, uid)
    local options = " "
    for _, entry in pairs(job_desc.spank_job_env or {}) do options = options .. entry .. " " end
    job_desc.comment = "the site saw " .. (options:match("_hwcoll=(%%a+)") or "nothing")
    return hwcoll.submit(job_desc, part_list, uid)
end
function slurm_job_modify(job_desc, job_rec, part_list, uid)
    return hwcoll.modify(job_desc, job_rec, part_list, uid)
end
hwcoll = dofile("%s/hwcoll.lua")
"""
EARLY_RETURNS = """
function slurm_job_submit(job_desc, part_list, uid)
    if job_desc.name == "early" then return slurm.SUCCESS end
    if job_desc.name == "silent" then return end
    if job_desc.name == "banned" then return slurm.ERROR end
    job_desc.licenses = "cad"
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    home = make_public_dir()
    shutil.copy(SCRIPT, home / "hwcoll.lua")
    (home / "job_submit.lua").write_text(SITE_SCRIPT % home)
    (home / "sub").mkdir()
    nested = "sub/prod.conf" if slurm_release() < (23, 2) else "prod.conf"
    for name, text in {
        "slingshot.conf": "hwcoll_addrs_per_job=1 # old\r\nInclude sub/first.conf\r\n",
        "sub/first.conf": "RuleName=large MinNodes=4 Addrs=8 MaxAddrs=20\nInclude quota.conf",
        "quota.conf": 'pool_size=9 HWCOLL_Addrs_Per_Job = "4" hwcoll_num_nodes=2',
        "sub/quota.conf": "hwcoll_addrs_per_job=8",
        "sub/more.conf": "Include %c.conf\n",
        nested: 'licenses = "cad:9,hwcoll:4,hwcoll2:1,fem:9" # ours\n',
    }.items():
        (home / name).write_text(text)
    conf = ["JobSubmitPlugins=lua", "Include sub/more.conf", "ScronParameters=enable"]
    conf.append("PartitionName=big Nodes=ALL MinNodes=2")
    with PluggedCluster(home, munged, plugin_dir, stepmgr=stepmgr, extra_conf=conf) as cluster:
        for nodes, feature in ("n[1-3]", "a"), ("n4", "b"):
            features = f"AvailableFeatures={feature}", f"ActiveFeatures={feature}"
            cluster.run("scontrol", "update", f"NodeName={nodes}", *features)
        yield cluster


def sbatch(site, options, **more):
    return site.run("sbatch", "--parsable", "-H", *options.split(), "--wrap=true", **more)


def licences(site, job):
    """The licences of each of the job's components or array elements."""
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
        "-N2 --hwcoll-addrs=9": [""],
        "-N2 --hwcoll=require --hwcoll-addrs=4": ["hwcoll:1"],
        "-N2 --hwcoll=require --hwcoll-addrs=5 -L hwcoll,cad": ["cad,hwcoll:2"],
        "-N2 --hwcoll=require --hwcoll-addrs=5 -L hwcoll:3": ["hwcoll:3"],
        "--hwcoll=require --hwcoll-addrs=9 -N1 : -N1": ["hwcoll:3", ""],
        "-N2 --hwcoll=require -L hwcoll2": ["hwcoll2,hwcoll:1"],
        "-N2 --hwcoll=require --array=1-2": ["hwcoll:1", "hwcoll:1"],
        "--hwcoll=require": [""],
        "--hwcoll=require -N1 -n8 -L cad": ["cad"],
        "--hwcoll=require -N1 --hwcoll-addrs=4000000": [""],
        "--hwcoll=require -N1-2": ["hwcoll:1"],
        "--hwcoll=require -n2": ["hwcoll:1"],
        "--hwcoll=require -w n[1-2]": ["hwcoll:1"],
        "--hwcoll=require -w n1": [""],
        "--hwcoll=require -C a*3": ["hwcoll:1"],
        "--hwcoll=require -C [a*1&b*1]": ["hwcoll:1"],
        "--hwcoll=require -C a*1": [""],
        "--hwcoll=require --prefer=a*2": ["hwcoll:1"],
        "--hwcoll=require -c8": [""],
        "--hwcoll=require --mincpus=8": [""],
        "--hwcoll=require -p main,big": ["hwcoll:1"],
        "--hwcoll=require -N1 : -N1 : -N2": ["hwcoll:1", "", ""],
        "--hwcoll=require -N1 : --hwcoll=require -N1 -L hwcoll": ["hwcoll:1", ""],
    }
    results = {options: sbatch(site, options) for options in expected}
    assert {o: licences(site, int(r.stdout)) for o, r in results.items()} == expected
    assert not any("slingshot" in result.stderr for result in results.values())
    assert set(site.run("squeue", "-h", "-o", "%.12k").stdout.splitlines()) == {"the site saw"}


def test_every_way_to_submit_is_seen(site):
    site.start_daemon()
    show = "sh", "-c", "squeue -h -j $SLURM_JOB_ID -o %W"
    assert site.run("salloc", "-N2", "--hwcoll=require", *show).stdout == "hwcoll:1\n"
    assert site.run("srun", "-N2", "--hwcoll=require", *show).stdout == "hwcoll:1\n" * 2
    job = site.submit("#SBATCH --hwcoll=require\ntrue", "-N2", "-H", "--export=NONE")
    assert licences(site, job) == ["hwcoll:1"]


def test_sbatch_reads_the_headers_as_our_own_readers_do(site):
    for header, mode in MODES.items():
        result = site.run("sbatch", "--parsable", "-H", "-N2", input=script_with(header))
        comment = site.run("squeue", "-h", "-j", int(result.stdout), "-o", "%k").stdout
        assert comment.splitlines()[0] == f"the site saw {mode or 'nothing'}", header


@pytest.mark.since("23.02")  # Debian's 22.05 has no scrontab
def test_a_line_in_scrontab_is_obeyed(site):
    site.start_daemon(hwcoll_max_addrs_per_job=16)
    table = site.directory / "crontab"
    table.write_text(
        f"#SCRON -N2\n#SCRON --hwcoll=require --hwcoll-addrs=5\n@yearly srun {site.show_env}\n"
    )
    site.run("scrontab", table)
    try:
        job = int(site.run("squeue", "-h", "-o", "%A").stdout)
        assert licences(site, job) == ["hwcoll:2"]
        script = site.run("scontrol", "write", "batch_script", job, "-").stdout
    finally:
        site.run("scrontab", "-r")
    # Nothing makes a cron job start early, so its script goes to sbatch, which ignores #SCRON.
    again = int(site.run("sbatch", "--parsable", "-N2", "-o", "out-%j", input=script).stdout)
    quotas = [task["FI_CXI_HWCOLL_ADDRS_PER_JOB"] for task in tasks_in(site.finish(again))]
    assert quotas == ["5", "5"]


def test_an_inherited_choice_counts_unless_overridden(site):
    expected = {"-N2": ["hwcoll:1"], "-N2 --hwcoll=auto": [""], "--hwcoll=off -N1 : -N1": ["", ""]}
    jobs = {options: int(sbatch(site, options, env=INHERITED).stdout) for options in expected}
    assert {options: licences(site, job) for options, job in jobs.items()} == expected


@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_a_scripts_own_line_beats_what_it_inherits(site, export):
    site.start_daemon()
    step = f"srun --export=ALL {site.show_env}"
    inner = {"own": "#SBATCH --hwcoll=require\n", "inherited": ""}
    submit = f"sbatch --parsable -H -N2 --export={export} -o out-%j"
    script = "".join(f"{submit} <<END\n#!/bin/sh\n{line}{step}\nEND\n" for line in inner.values())
    own, inherited = map(int, site.finish(site.submit(script, "--hwcoll=off")).split())
    assert (licences(site, own), licences(site, inherited)) == (["hwcoll:1"], [""])
    site.run("scontrol", "release", f"{own},{inherited}")
    assert [len(task) for task in tasks_in(site.finish(own))] == [6, 6]
    assert tasks_in(site.finish(inherited)) == [{}, {}]

    declined = site.submit("#SBATCH --hwcoll=auto\ntrue", "-N2", "-H", env=INHERITED)
    overruled = site.submit("#SBATCH --hwcoll=require\ntrue", "-N2", "-H", "--hwcoll=off")
    assert licences(site, declined) == licences(site, overruled) == [""]


def test_each_option_is_inherited_unless_the_script_has_a_line_for_it(site):
    site.start_daemon(hwcoll_max_addrs_per_job=16)
    inner = "--hwcoll-addrs=3", "--hwcoll=require", "--hwcoll=auto"
    submit = "sbatch --parsable -H -N2 -o out-%j <<END\n#!/bin/sh"
    script = "".join(f"{submit}\n#SBATCH {line}\nsrun {site.show_env}\nEND\n" for line in inner)
    outer = site.submit(script, "--hwcoll=require", "--hwcoll-addrs=7")
    jobs = site.finish(outer).split()
    assert [licences(site, job) for job in jobs] == [["hwcoll:1"], ["hwcoll:2"], [""]]
    site.run("scontrol", "release", ",".join(jobs))
    firsts = [tasks_in(site.finish(job))[0] for job in jobs]
    assert [task["FI_CXI_HWCOLL_ADDRS_PER_JOB"] for task in firsts] == ["3", "7", "7"]


def test_any_update_that_can_reach_the_threshold_adds_the_licence(site):
    expected = {
        ("", "Features=a*3"): "hwcoll:1",
        ("", "ReqNodeList=n1,n[2-3]"): "hwcoll:1",
        ("", "NumCPUs=20"): "hwcoll:1",
        ("", "NumTasks=20"): "hwcoll:1",
        ("", "NumNodes=2"): "hwcoll:1",
        ("-N1", "ReqNodeList=n[1-2]"): "",
        ("-N1", "NumTasks=4"): "",
        ("", "Features=a"): "",
        ("", "ReqNodeList=n2"): "",
        ("", "Comment=a*3"): "",
    }
    # Without accounting, later releases refuse this update at random.
    if site.cluster.release < (23, 0):
        expected["", "Partition=big"] = "hwcoll:1"
    found = {}
    for options, change in expected:
        job = int(sbatch(site, f"--hwcoll=require {options}", user=USER).stdout)
        assert (change, update(site, job, change).stderr) == (change, "")
        (found[options, change],) = licences(site, job)
    assert found == expected


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("-N2 --hwcoll=require -L cad|fem", "name one of them"),
        ("-N2 --hwcoll=require -L cad|hwcoll", "name one of them"),
        ("-N2 --hwcoll=require --hwcoll-addrs=17", "needs 5 hwcoll licences, and the cluster has"),
        (
            "-N2 --hwcoll=require --hwcoll-addrs=4000000 --test-only",
            "slingshot: --hwcoll-addrs=4000000 is too many: no job here may have so many; "
            "ask for at most 20 (hwcoll_num_nodes=2, hwcoll_addrs_per_job=4)\n",
        ),
    ],
)
def test_what_cannot_be_licensed_is_refused_with_a_remedy(site, options, remedy):
    result = sbatch(site, options, check=False)
    assert result.returncode == 1
    assert remedy in result.stderr


def test_a_requirement_on_a_later_component_only_is_refused(site):
    late = "-N1", ":", "-N1", "--hwcoll=require"
    by_lua = site.run("salloc", *late, "true", check=False)
    by_plugin = site.run("sbatch", *late, "--wrap=true", check=False)
    overruled = site.run("sbatch", "--hwcoll=off", *late, "--wrap=true", check=False)
    inside = {"SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll": "auto"}
    inherited = site.run("sbatch", *late, "--wrap=true", check=False, env=inside)
    for result in by_lua, by_plugin, overruled, inherited:
        assert result.returncode == 1
        assert "give --hwcoll=require with the first component" in result.stderr
    assert "submission failed" not in by_plugin.stderr  # so it holds without job_submit.lua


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


def test_updates_keep_enough_licences_for_the_addresses(site):
    options = "-N2", "--hwcoll=require", "--hwcoll-addrs=8"
    pending = int(sbatch(site, " ".join(options), user=USER).stdout)
    assert update(site, pending, "Licenses=cad,hwcoll").returncode == 0
    running = site.allocate(*options, user=USER)
    assert update(site, running, "Licenses=hwcoll:1").returncode == 1
    assert [licences(site, job) for job in (pending, running)] == [["cad,hwcoll:2"], ["hwcoll:2"]]


def test_chained_as_documented_it_runs_when_the_sites_script_returns_early(
    public_dir, munged, plugin_dir
):
    manual = SCRIPT.parents[1].joinpath("docs/policy.md").read_text()
    line = re.search(r"(?m)^dofile.*", manual)[0].replace("/etc/slurm", str(public_dir))
    settings = line.replace("chain()", "chain({min_nodes = 1, addrs_per_job = 2})")
    shutil.copy(SCRIPT, public_dir / "hwcoll.lua")
    (public_dir / "job_submit.lua").write_text(EARLY_RETURNS + settings)
    conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll:4,cad:1"]
    with PluggedCluster(public_dir, munged, plugin_dir, nodes=1, extra_conf=conf) as cluster:
        expected = {"early": ["hwcoll:2"], "silent": ["hwcoll:2"], "other": ["cad,hwcoll:2"]}
        options = "--hwcoll=require --hwcoll-addrs=3 -J"
        jobs = {n: int(sbatch(cluster, f"{options} {n}", user=USER).stdout) for n in expected}
        assert {name: licences(cluster, job) for name, job in jobs.items()} == expected
        assert sbatch(cluster, f"{options} banned", check=False).returncode == 1
        update(cluster, jobs["early"], "Licenses=cad")
        assert licences(cluster, jobs["early"]) == ["cad,hwcoll:2"]


def test_a_link_to_the_script_says_what_is_missing_and_follows_a_change(
    public_dir, munged, plugin_dir
):
    shutil.copy(SCRIPT, public_dir / "shipped.lua")
    (public_dir / "job_submit.lua").symlink_to("shipped.lua")
    file = public_dir / "slingshot.conf"
    file.write_text("hwcoll_num_nodes=2 hwcoll_addrs_per_job=4")
    file.chmod(0)
    conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll2:1 # hwcoll:1"]
    with PluggedCluster(public_dir, munged, plugin_dir, nodes=1, extra_conf=conf) as cluster:
        result = sbatch(cluster, "--hwcoll=require", check=False)
        assert result.returncode == 1
        assert f"slingshot: job_submit.lua cannot read {file}: Permission denied" in result.stderr
        assert "ask your administrator to add Licenses=hwcoll:N" in result.stderr
        assert sbatch(cluster, "--hwcoll=auto").stderr == ""
        file.chmod(0o644)
        assert sbatch(cluster, "--hwcoll=require").stderr == ""
        file.write_text("hwcoll_num_nodes=1 hwcoll_addrs_per_job=5")
        result = sbatch(cluster, "--hwcoll=require --hwcoll-addrs=6", check=False)
        assert "at most 5 (hwcoll_num_nodes=1, hwcoll_addrs_per_job=5)" in result.stderr


def test_removed_as_documented_during_a_pause_it_strands_no_job(make_site):
    def with_script(directory, *arguments, **options):
        shutil.copy(SCRIPT, directory)
        (directory / "slingshot.conf").write_text("hwcoll_num_nodes=2 hwcoll_addrs_per_job=4")
        return PluggedCluster(directory, *arguments, **options)

    def take_out(words):
        cluster.conf.write_text(cluster.conf.read_text().replace(words, ""))
        site.run("scontrol", "reconfigure")

    site = make_site(with_script, extra_conf=["JobSubmitPlugins=lua", "Licenses=hwcoll:2,cad:1"])
    cluster, require = site.cluster, ("--hwcoll=require", "-N2")
    site.start_daemon()
    running = site.allocate(*require)
    assert site.admin("pause", "--reason", "for good").returncode == 0
    shapes = [], ["-Lcad"], ["--array=1-2%2"], ["-Lcad", ":", "-N1"]
    queued = [site.submit("true", *require, "-H", *shape) for shape in shapes]
    site.run("scontrol", "release", queued[0])

    manual = SCRIPT.parents[1].joinpath("docs/policy.md").read_text()
    commands = re.search(r"(?s)### Removing licences.*?```sh(.*?)```", manual)[1]
    take_out("JobSubmitPlugins=lua")
    assert site.run("sh", "-ec", commands).stderr == ""
    left = ["".join(licences(site, job)).removesuffix(":1") for job in (running, *queued[1:])]
    assert left == ["", "cad", "", "cad"]
    assert "slingshot" not in site.run("scontrol", "show", "reservations").stdout
    take_out("hwcoll:2,")
    (cluster.directory / "job_submit.lua").unlink()
    cluster.stop_controller()
    cluster.start_controller()
    site.finish(queued[0])
    assert site.state(running) == "RUNNING"
