"""Whatever text a user puts into a job or a step, we read Slurm rightly. On real Slurm."""

import os

import pytest

from slingshot.slurm import connect, job_ids, nodes
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.job_details import describe_job
from tests.support.core import config_for
from tests.support.site import HOLD, PluggedCluster, reasons_in, tasks_in
from tests.support.users import USER, uid_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

GONE = 999999
NOISE = "|\r\v\f\x1b\x1c\x85\u2028" + os.fsdecode(b"\xff\xe2\x82")


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    options = {"stepmgr": stepmgr, "extra_conf": ["Licenses=hwcoll:20,cad:20,nothwcoll:20,one:1"]}
    with PluggedCluster(make_public_dir(), munged, plugin_dir, **options) as cluster:
        yield cluster


@pytest.fixture
def commands(site, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    return SlurmCommands()


@pytest.fixture
def sources(site, commands):
    token = site.directory / "jwt"
    token.write_text(site.cluster.token("root"))
    url = site.cluster.start_restd()
    return commands, connect(config_for(slurmrestd_url=url, slurmrestd_token_file=token))


def imitation(job, step=0):
    """Text that looks like the output of each of our queries."""
    lines = [
        f"x{NOISE} JobState=SUSPENDED Restarts=7 SubmitTime=1 SuspendTime=1 SecsPreSuspend=1",
        f"{GONE}|N/A|0|RUNNING|2|0|N/A|prod|hwcoll",
        f"{job}|{job}.{step}",
        f"JobId={job} ArrayJobId=1 ArrayTaskId=2 StepMgrEnabled=Yes ",
        f"StepId={job}.{step} UserId=0 StartTime=1 ",
    ]
    return "\n".join(lines)


def test_line_break_in_a_licence_request_disturbs_no_job(site):
    site.start_sim(pool=400)
    daemon = site.start_daemon(cleanup_period=1, pool_size=400)
    site.cluster.plug(hint=False)
    jobs = [site.allocate("-N2", "-L", "cad:\n2"), *(site.allocate() for _ in range(9))]
    srun = "srun", "-N2", "--hwcoll=require"
    steps = [site.cluster.popen(*srun, f"--jobid={job}", site.show_env) for job in jobs]
    for job, step in zip(jobs, steps, strict=True):
        stdout, stderr = step.communicate()
        assert [task["FI_CXI_COLL_JOB_ID"] for task in tasks_in(stdout)] == [f"prod-{job}"] * 2
        assert "slingshot:" not in stderr
    site.run("scancel", *jobs[1:])
    wait_for(lambda: list(site.sim.jobs()) == [f"prod-{jobs[0]}"], "the sweep")
    assert "ERROR" not in daemon.log()


def test_job_that_imitates_slurms_output_is_read_as_it_is(site, sources, stepmgr):
    plain = site.allocate()
    text = imitation(plain + 1)
    folder = site.cluster.workdir / text.replace("/", "")[:200]
    folder.mkdir(mode=0o777)
    words = f"--job-name={text}", f"--comment={text}", f"--chdir={folder}", f"--wckey={text}"
    output = f"--output={site.cluster.workdir}/odd"
    job = site.submit("exec sleep 600", "-N2", "-Lcad:\r\n\v1", output, *words, user=USER)
    site.wait_for_state(job, "RUNNING")

    for source in sources:
        found = source.jobs([plain, job, GONE])
        assert [part[:5] for part in found[job].parts] == [(job, job, uid_of(USER), "RUNNING", 2)]
        assert (found[plain].holds_nodes, found[job].licensed, found[GONE].parts) == (
            True,
            False,
            [],
        )
    assert describe_job(job)[:7] == (str(job), "RUNNING", "0", None, 0, stepmgr, 1)
    assert job_ids.locate(job_ids.WrittenJob(job))[:2] == (job, None)

    site.run("scontrol", "suspend", job)
    suspended = describe_job(job)
    assert (suspended.state, suspended.suspend_time > 1) == ("SUSPENDED", True)
    part = sources[0].job(job).leader
    assert sources[0].with_true_end(part._replace(end_time=1)).end_time == 1
    assert sources[0].with_true_end(part._replace(end_time=suspended.suspend_time)).end_time is None


def test_step_that_imitates_another_neither_saves_it_nor_is_lost(site):
    with site.daemon_only_for_grants(pool_size=400) as daemon:
        job = site.allocate("-N2", "--comment=StepMgrEnabled=Yes")
        _, live = site.start_holding_step(job, "-N2", f"--job-name={imitation(job, step=1)}")
        srun, dead = site.start_holding_step(job)
    assert dead == "1"
    srun.kill()
    wait_for(lambda: "released step 1" in site.admin("cleanup", check=True).stdout, "the release")
    assert site.held_steps(job) == {live}
    daemon.start()
    assert not reasons_in(site.step(job))


def test_reason_of_a_node_adds_no_node(site, commands):
    reason = "".join(f"x{end}NodeName=n9 State=DOWN " for end in "\n\r\x85")
    site.run("scontrol", "update", "NodeName=n4", "State=DRAIN", f"Reason={reason}")
    try:
        assert nodes.count_by_state(commands) == {"idle": 3, "drained": 1}
    finally:
        site.run("scontrol", "update", "NodeName=n4", "State=RESUME")


def test_job_is_licensed_exactly_when_slurm_counts_it(site, sources):
    def in_use():
        line = site.run("scontrol", "-o", "show", "licenses", "hwcoll").stdout
        return int(line.partition("Used=")[2].split()[0])

    requests = {
        **dict.fromkeys(["hwcoll", "cad;hwcoll:2", "hwcoll:01", "hwcoll:+1", "hwcoll:\n1"], True),
        **dict.fromkeys(["hwcoll:0,hwcoll", "hwcoll:4294967297"], True),
        **dict.fromkeys(["nothwcoll", "cad,hwcoll:0", "cad,hwcoll:4294967296"], False),
    }
    if site.cluster.release < (25, 11):
        requests["cad,hwcoll:"] = False
    if site.cluster.release >= (24, 11):
        requests["hwcoll=1"] = True
    if site.cluster.release >= (25, 5):
        # There is one licence called "one", so only the first to ask for it gets it.
        requests |= {"one|hwcoll": False, "one:1|hwcoll": True, "hwcoll|cad": True}
    for request, expected in requests.items():
        before = in_use()
        job = site.submit(HOLD, "-N1", "-L", request)
        site.wait_until_holding(job)
        seen = [source.job(job).licensed for source in sources]
        assert [in_use() > before, *seen] == [expected] * 3, request
    site.run("scontrol", "update", f"JobId={job}", "Licenses=")
    assert [source.job(job).licensed for source in sources] == [False, False]
    assert [source.licences() for source in sources] == [20, 20]
