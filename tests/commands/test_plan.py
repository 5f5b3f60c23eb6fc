"""`plan` on a real slurmdbd."""

import json
from datetime import datetime

from slingshot.slurm.sacct import read_saved
from tests.support.accounting import AccountingCluster
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for


def test_sacct_and_each_way_of_saving_its_output_give_the_same_plan(accounting_site, tmp_path):
    site, cluster = accounting_site, accounting_site.cluster
    options = [
        ("-N2", "-p", "gpu", "-A", "physics", "-J", "a|b"),
        ("-N2", "-p", "debug", "-J", "aéééééé", "--comment=a,b|c\nd"),
        ("-N1", ":", "-N1"),
    ]
    jobs = [site.submit("srun sleep 1.1", *each, user=USER) for each in options]
    for job in jobs:
        cluster.wait_for_accounting(job, "State")
    cluster.wait_for_accounting(jobs[-1] + 1, "State")
    conf = tmp_path / "conf"
    conf.write_text(
        "hwcoll_num_nodes=2\nhwcoll_addrs_per_job=1\n"
        f"RuleName=mine Partition=gpu Account=physics QOS=normal User={USER} Addrs=7\n"
        "RuleName=debug Partition=debug Addrs=0\n"
    )
    since = cluster.sacct(jobs[0], "Submit")["Submit"]

    def plan(*flags):
        result = site.admin("plan", "--config", conf, "--json", "--since", since, *flags)
        assert result.stderr == ""
        # Only the saved files have steps, and local times.
        return json.loads(result.stdout) | {"rows_left_out": None, "time_zone": None}

    live = plan()
    assert [tuple(row.values()) for row in live["by_rule"]] == [("mine", 7, 1, 0), (None, 1, 1, 0)]
    assert live["outcomes"]["no_quota"]["jobs"] == 1
    columns = "--format=User%30,JobName,JobID,Partition,Account,QOS,NNodes,End,Start"
    layouts = [columns, "-X", "-P"], [columns, "-p"], [columns], ["-oALL"], ["-oALL", "-P"]
    for layout in *layouts, ["-oALL", "-P", "--delimiter=,"]:
        saved = cluster.run("sacct", "-a", "-S", since, *layout).stdout
        (tmp_path / "saved").write_text(saved)
        assert plan("--sacct", tmp_path / "saved") == live


def test_job_that_shrank_is_one_job_with_the_nodes_that_it_had(accounting_site, tmp_path):
    site, cluster = accounting_site, accounting_site.cluster
    # Rows that last less than a second would be left out.
    job = site.submit("sleep 1.1; scontrol update JobId=$SLURM_JOB_ID NumNodes=1; sleep 1.1", "-N2")

    def sacct():
        columns = "--format=JobID,State,NNodes,Start,End"
        return cluster.run("sacct", "-X", "-D", "-P", f"--jobs={job}", columns).stdout

    wait_for(lambda: "COMPLETED" in sacct(), "slurmdbd to hear of the job's end", 60)
    before, after = (line.split("|") for line in sacct().splitlines()[1:])
    assert (before[1:3], after[1:3]) == (["RESIZING", "2"], ["COMPLETED", "1"])
    (read,) = read_saved(sacct().splitlines(), "file", (), print).jobs
    start, resize, end = (datetime.fromisoformat(t).timestamp() for t in (*before[3:], after[4]))
    assert (read.nodes, read.node_seconds) == (2, 2 * (resize - start) + end - resize)

    (tmp_path / "conf").write_text("hwcoll_num_nodes=1\nhwcoll_addrs_per_job=4\n")
    live = site.admin("plan", "--config", tmp_path / "conf", "--json", "--since", before[3])
    plan = json.loads(live.stdout)
    assert (plan["outcomes"]["all"]["jobs"], plan["peak_addresses"]) == (1, 4)


def test_user_is_told_what_slurmdbd_keeps_from_them(make_site, public_admin):
    site = make_site(kind=AccountingCluster, extra_conf=["PrivateData=jobs"])
    cluster, conf = site.cluster, site.directory / "plan.conf"
    conf.write_text("hwcoll_num_nodes=1\n")
    conf.chmod(0o644)
    for job in [site.submit("sleep 1.1", user=user) for user in (USER, OTHER_USER)]:
        cluster.wait_for_accounting(job, "State")

    def plan(since="12h"):
        command = public_admin, "plan", "--config", conf, "--json", "--since", since
        result = site.run(*command, user=USER, check=False)
        jobs = json.loads(result.stdout)["outcomes"]["all"]["jobs"] if result.stdout else None
        return result.returncode, jobs, result.stderr

    assert plan() == (0, 2, "")  # slurm.conf's key hides nothing from sacct

    cluster.restart_slurmdbd(MaxQueryTimeRange="1-0")
    status, jobs, words = plan("2d")
    assert (status, jobs) == (1, None)
    assert "MaxQueryTimeRange in slurmdbd.conf allows; take a shorter period" in words

    cluster.restart_slurmdbd(PrivateData="users,jobs")
    status, jobs, words = plan()
    assert (status, jobs) == (1, None)
    assert f"PrivateData=jobs in slurmdbd.conf lets {USER} see only their own jobs" in words

    cluster.sacctmgr("add", "coordinator", "Account=physics", f"Names={USER}")
    status, jobs, words = plan()
    assert (status, jobs) == (0, 1)
    assert "only their own jobs and those of the accounts physics" in words

    for level in "Operator", "Admin":
        cluster.sacctmgr("modify", "user", f"Name={USER}", "set", f"AdminLevel={level}")
        assert plan() == (0, 2, "")


def test_cluster_without_accounting_is_told_to_give_a_file(site):
    result = site.admin("plan", check=False)
    assert result.returncode == 75
    assert "--sacct FILE" in result.stderr
