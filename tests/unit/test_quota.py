"""The one function that chooses a job's quota."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from slingshot import Config
from slingshot.config import parse_config
from slingshot.config.rules import Rule
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.model import Component, Job

CONFIG = parse_config(
    """
    hwcoll_addrs_per_job=4 hwcoll_max_addrs_per_job=10
    RuleName=debug Partition=debug Addrs=0
    RuleName=capability Partition=gpu,large MinNodes=1024 Addrs=15 MaxAddrs=64
    RuleName=both QOS=high Account=physics Addrs=8
    RuleName=people User=alice,1234 Addrs=2
    """,
    Path("slingshot.conf"),
)
LARGE = JobFacts(1024, "large")


@pytest.mark.parametrize(
    ("job", "asked", "quota"),
    [
        (JobFacts(2), 0, (None, 4, 10, 0)),
        (JobFacts(2), 1, (None, 1, 10, 0)),
        (JobFacts(2), 11, (None, 10, 10, 0)),
        (JobFacts(2, "debug", user="alice", licences=1), 5, ("debug", 0, 0, 0)),
        (JobFacts(1023, "gpu"), 0, (None, 4, 10, 0)),
        (LARGE, 0, ("capability", 15, 64, 0)),
        (LARGE, 40, ("capability", 40, 64, 0)),
        (JobFacts(2, qos="high"), 0, (None, 4, 10, 0)),
        (JobFacts(2, qos="HIGH", account="Physics"), 9, ("both", 8, 8, 0)),
        (JobFacts(2, user="alice", uid=1), 0, ("people", 2, 2, 0)),
        (JobFacts(2, user="bob", uid=1234), 0, ("people", 2, 2, 0)),
        (LARGE._replace(licences=1), 0, ("capability", 15, 64, 4)),
        (JobFacts(2, licences=2), 0, (None, 8, 10, 8)),
        (JobFacts(2, licences=2), 5, (None, 5, 10, 5)),
        (JobFacts(2, licences=100), 0, (None, 10, 10, 10)),
    ],
)
def test_rule_addresses_cap_and_cover(job, asked, quota):
    assert choose_quota(CONFIG, job, asked) == quota


def test_with_no_new_setting_nobody_gets_more_than_the_one_quota():
    config = Config(hwcoll_addrs_per_job=4)
    assert choose_quota(config, JobFacts(2, licences=3), 9) == (None, 4, 4, 4)


def test_heterogeneous_job_goes_by_its_leader_and_its_total_size():
    later = Component(8, 7, 1, "RUNNING", 1000, partition="debug")
    leader = Component(7, 7, 1, "RUNNING", 24, partition="gpu", licences=1)
    assert choose_quota(CONFIG, JobFacts.of(Job([later, leader]))) == ("capability", 15, 64, 4)


def test_the_index_agrees_with_reading_the_rules_in_order():
    chance, names, winners = random.Random(1), "abcdef", set()
    for _ in range(100):
        rules = []
        for n in range(20):
            keys = "partitions", "qos", "accounts", "users"
            lists = {key: frozenset(chance.sample(names, chance.randrange(4))) for key in keys}
            rules.append(
                Rule(name=f"r{n}", addrs=1, max_addrs=1, min_nodes=chance.randrange(6), **lists)
            )
        config = Config(rules=tuple(rules))
        for _ in range(50):
            job = JobFacts(chance.randrange(6), *chance.choices(names, k=4))
            fitting = (
                rule.name
                for rule in rules
                if job.nodes >= rule.min_nodes
                and job.partition in (rule.partitions or names)
                and job.qos in (rule.qos or names)
                and job.account in (rule.accounts or names)
                and job.user in (rule.users or names)
            )
            winners.add(winner := next(fitting, None))
            assert choose_quota(config, job).rule == winner
    assert len(winners) == 21


def test_it_needs_no_native_module():
    code = "import sys, slingshot.core.quota; sys.exit('slingshot._native' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
