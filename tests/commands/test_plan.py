"""`plan` on a real slurmdbd."""

import json

from tests.support.users import USER


def test_sacct_and_each_way_of_saving_its_output_give_the_same_plan(accounting_site, tmp_path):
    site, cluster = accounting_site, accounting_site.cluster
    options = [
        ("-N2", "-p", "gpu", "-A", "physics", "-J", "a|b"),
        ("-N2", "-p", "debug"),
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
        return json.loads(result.stdout) | {"rows_left_out": None}

    live = plan()
    assert [tuple(row.values()) for row in live["by_rule"]] == [("mine", 7, 1, 0), (None, 1, 1, 0)]
    assert live["outcomes"]["no_quota"]["jobs"] == 1
    columns = "--format=User%30,JobName,JobID,Partition,Account,QOS,NNodes,End,Start"
    for layout in ["-X", "-P"], ["-p"], []:
        saved = cluster.run("sacct", "-a", "-S", since, columns, *layout).stdout
        (tmp_path / "saved").write_text(saved)
        assert plan("--sacct", tmp_path / "saved") == live


def test_cluster_without_accounting_is_told_to_give_a_file(site):
    result = site.admin("plan", check=False)
    assert result.returncode == 75
    assert "--sacct FILE" in result.stderr
