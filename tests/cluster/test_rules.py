"""Rules and --hwcoll-addrs on real Slurm, through squeue and slurmrestd."""

import json
import re
import signal

import pytest

from tests.support.doctor import Report
from tests.support.site import PluggedCluster, reasons_in, tasks_in
from tests.support.users import OTHER_USER, USER

RULES = f"""
RuleName=debug   Partition=debug Addrs=0
RuleName=large   Partition=gpu MinNodes=3 Addrs=15 MaxAddrs=20
RuleName=gpu     Partition=gpu Addrs=7
RuleName=urgent  QOS=high Account=physics Addrs=9
RuleName=biology Account=biology Addrs=5
RuleName=friend  User={OTHER_USER} Addrs=2
"""
ABOVE_CAP = "the site (hwcoll_max_addrs_per_job) allows at most 12"


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    conf = [f"PartitionName={name} Nodes=ALL OverSubscribe=FORCE:32" for name in ("gpu", "debug")]
    conf.append("PartitionName=closed Nodes=ALL State=DOWN")
    options = {"stepmgr": stepmgr, "extra_conf": conf}
    with PluggedCluster(make_public_dir(), munged, plugin_dir, **options) as cluster:
        yield cluster


def start(site, source="squeue"):
    rules = site.directory / "rules.conf"
    rules.write_text(RULES)
    settings = {"hwcoll_max_addrs_per_job": 12, "Include": rules}
    if source == "slurmrestd":
        (token := site.directory / "jwt").write_text(site.cluster.token("root"))
        settings |= {"slurmrestd_url": site.cluster.start_restd(), "slurmrestd_token_file": token}
    return site.start_daemon(**settings)


def quota_in(output):
    """What every task was told."""
    (told,) = {task.get("FI_CXI_HWCOLL_ADDRS_PER_JOB") for task in tasks_in(output)}
    return told and int(told)


def quota_of(site, options, user=USER):
    result = site.run("srun", *options.split(" "), site.show_env, user=user)
    assert reasons_in(result) == []
    return quota_in(result.stdout)


@pytest.mark.slurm
@pytest.mark.parametrize("source", ["squeue", "slurmrestd"])
def test_rules_by_partition_size_account_and_user(site, source):
    start(site, source)
    show = site.show_env
    expected = {
        "-N2": 4,
        "-N2 -p debug": None,
        "-N2 -p closed,gpu": 7,
        "-N3 -p gpu": 15,
        f"-N1 -p gpu {show} : -N2 -p debug": 15,
        "-N2 -A biology": 5,
        # Without slurmdbd, an account is whatever the user writes.
        "-N2 -A x|gpu|biology\n1|N/A|0|RUNNING|9|0|N/A|prod|gpu": 4,
    }
    assert {options: quota_of(site, options) for options in expected} == expected
    assert quota_of(site, "-N2", OTHER_USER) == 2
    made = [body["mcastLimit"] for method, _, body in site.writes() if method == "POST"]
    assert made == [*filter(None, expected.values()), 2]

    refused = site.run("srun", "-N2", "-p", "debug", "--hwcoll=require", show, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "rule debug gives this job no collectives" in reasons_in(refused)[0]


@pytest.mark.parametrize("source", ["squeue", "slurmrestd"])
def test_rules_by_qos_and_account_with_slurmdbd(accounting_site, source):
    start(accounting_site, source)
    expected = {"-N2 -q high": 4, "-N2 -q high -A physics": 9, "-N2 -q HIGH -A Biology": 5}
    assert {options: quota_of(accounting_site, options) for options in expected} == expected


@pytest.mark.slurm
def test_every_launcher_takes_hwcoll_addrs(site, public_admin):
    start(site)
    show, run = site.show_env, f"{public_admin} run"
    script = f"#SBATCH --hwcoll-addrs=6\nsrun {show}"
    assert quota_in(site.finish(site.submit(script, "-N2", "--export=NONE"))) == 6
    commands = {
        f"srun -N2 --hwcoll-addrs=1 {show}": 1,
        f"salloc -N2 --hwcoll-addrs=8 --hwcoll=require srun {show}": 8,
        f"salloc -N2 --hwcoll-addrs=8 srun --hwcoll-addrs=9 -N1 {show} : -N1 {show}": 9,
        f"salloc -N2 --hwcoll-addrs=10 {run} {show}": 10,
        f"salloc -N2 --hwcoll-addrs=10 {run} --hwcoll-addrs=11 {show}": 11,
    }
    results = {command: site.run(*command.split(), user=USER) for command in commands}
    assert {command: quota_in(result.stdout) for command, result in results.items()} == commands
    assert [result.stderr for result in results.values() if "slingshot" in result.stderr] == []


@pytest.mark.slurm
def test_a_step_that_asks_for_too_many_is_told(site, public_admin):
    start(site)
    job, show = site.allocate(), site.show_env
    refused = site.step(job, "--hwcoll-addrs=13", "--hwcoll=require", show, check=False)
    assert (refused.returncode, refused.stdout, site.sim.jobs()) == (1, "", {})
    assert ABOVE_CAP in reasons_in(refused)[0]

    capped = site.step(job, "--hwcoll-addrs=13", show)
    assert quota_in(capped.stdout) == 12
    (line,) = reasons_in(capped)
    assert line.endswith(f"running with 12 multicast addresses, not 13: {ABOVE_CAP}")

    inside = {"SLURM_JOB_ID": str(job)}
    later = site.run(public_admin, "run", "--hwcoll-addrs=14", show, env=inside)
    assert quota_in(later.stdout) == 12
    assert "not 14: the job's first grant fixed its quota at 12" in later.stderr
    required = public_admin, "run", "--hwcoll=require", "--hwcoll-addrs=14", show
    assert site.run(*required, env=inside, check=False).returncode == 1


@pytest.mark.slurm
def test_a_bad_number_is_refused_before_a_job_is_made(site):
    for command, value in ("srun", "0"), ("salloc", "-1"), ("sbatch", "4294967296"), ("srun", "x"):
        result = site.run(command, f"--hwcoll-addrs={value}", site.show_env, check=False)
        assert result.returncode
        assert "takes a whole number above 0" in result.stderr
    result = site.admin("run", "--hwcoll-addrs=0", "true")
    assert (result.returncode, "whole number above 0" in result.stderr) == (2, True)


def test_a_running_jobs_tasks_keep_their_quota_through_a_reload_and_a_restart(site):
    daemon = start(site)
    job = site.allocate("-N2", "-p", "gpu")
    assert quota_in(site.step(job).stdout) == 7
    (site.directory / "rules.conf").write_text("RuleName=shut Partition=gpu Addrs=0")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log("reloaded")
    assert (quota_in(site.step(job).stdout), quota_of(site, "-N2 -p gpu")) == (7, None)
    daemon.stop()
    daemon.start()
    assert quota_in(site.step(job).stdout) == 7


def test_status_names_the_rule_and_the_quota(site):
    start(site)
    ruled, plain = site.allocate("-N2", "-p", "gpu"), site.allocate()
    site.step(ruled)
    site.step(plain, "--hwcoll-addrs=9", "true")
    site.config(Include=site.directory / "rules.conf", pool_share=50)
    records = json.loads(site.admin("status", "--json").stdout)["records"]
    assert [(record["rule"], record["reserved"]) for record in records] == [("gpu", 7), (None, 9)]
    lines = {" ".join(line.split()) for line in site.admin("status").stdout.splitlines()}
    assert f"prod-{ruled} {ruled} root RUNNING 2 - 0/7 gpu" in lines
    assert "This cluster may reserve 50 (pool_share), and has 16." in lines


def test_explain_tells_the_owner_the_rule_and_the_quota(site, public_admin):
    start(site)

    def explain(job):
        return " ".join(site.run(public_admin, "explain", job, user=USER).stdout.split())

    job = site.allocate("-N3", "-p", "gpu", user=USER)
    assert "Rule large would give it a quota of 15, or up to 20 with" in explain(job)
    site.step(job, "--hwcoll-addrs=17", "true", user=USER)
    assert "Quota 17 addresses, by rule large" in (account := explain(job))
    assert "would give" not in account
    held = site.submit("true", "-N2", "-H", "-p", "debug", user=USER)
    assert "Rule debug gives it no collectives" in explain(held)
    denied = site.allocate("-N2", "-p", "debug", user=USER)
    site.step(denied, user=USER)
    assert "It gets no collectives: the site's rules give" in explain(denied)
    undecided = site.submit("true", "-N2", "-H", "-p", "debug,gpu", user=USER)
    assert "rule" not in explain(undecided).lower()


def test_verify_expects_the_rules_quota(site):
    start(site)
    result = site.admin("verify", "--partition", "gpu")
    assert (result.returncode, "with a quota of 7" in result.stdout) == (0, True), result.stdout


def examine(site, text):
    (site.directory / "rules.conf").write_text(text)
    result = site.admin("doctor", "--json")
    return Report(result.returncode, result.stdout)


@pytest.mark.slurm
@pytest.mark.parametrize("source", ["squeue", "slurmrestd"])
def test_doctor_finds_rules_that_cannot_match(site, source):
    start(site, source)
    report = examine(
        site,
        f"""
        RuleName=fine Partition=GPU,hidden User={USER},4321 MinNodes=4 Addrs=1
        RuleName=typo Partition=gpus Addrs=1
        RuleName=half Partition=debug,old Addrs=1
        RuleName=late Partition=debug MinNodes=3 Addrs=1
        RuleName=huge MinNodes=5 Addrs=1 MaxAddrs=5000
        RuleName=qos QOS=high Addrs=1
        RuleName=who User=no-such-user Addrs=1
        """,
    )
    assert report.status == 0
    assert report.ids("warning") >= {"rules.order", "rules.names", "pool.quota"}
    assert "rules.conf:5) can never match: all its jobs go to half" in report.text("rules.order")
    names = report.text("rules.names")
    assert re.findall(r"rule (\w+) \S+ (can never|names)", names) == [
        *(("typo", "can never"), ("half", "names")),
        *((rule, "can never") for rule in ("huge", "qos", "who")),
    ]
    assert "a partition that Slurm lacks: old" in names


def test_doctor_knows_slurmdbds_qos_and_accounts(accounting_site):
    start(accounting_site)
    assert {"rules.order", "rules.names"} <= examine(accounting_site, RULES).ids("ok")
    names = examine(accounting_site, "RuleName=a QOS=hihg Account=physic Addrs=1").text(
        "rules.names"
    )
    assert "a QOS that Slurm lacks: hihg" in names
    assert "an account that Slurm lacks: physic" in names
