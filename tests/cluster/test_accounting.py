"""The private cluster with slurmdbd, on which the tests of rules and of the history rely."""

from tests.support.users import USER

FIELDS = "User", "Account", "QOS", "Partition", "State"


def test_sacct_lists_a_job_with_its_account_qos_and_partition(accounting_site):
    site = accounting_site
    chosen = site.submit("true", "-A", "physics", "--qos=high", "-p", "gpu", user=USER)
    plain = site.submit("true")
    rows = [[*site.cluster.wait_for_accounting(job, *FIELDS).values()] for job in (chosen, plain)]
    assert rows == [
        [USER, "physics", "high", "gpu", "COMPLETED"],
        ["root", "general", "normal", "main", "COMPLETED"],
    ]
