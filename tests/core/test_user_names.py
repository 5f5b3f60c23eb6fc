"""Only a rule that names a user makes a grant wait for the user database."""

import os
import pwd
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from slingshot.config import parse_config
from slingshot.core.service import Service
from slingshot.events import Registered
from slingshot.model import StepRequest
from slingshot.slurm import run
from tests.support.core import OWNER, MemorySlurm, config_for
from tests.support.slurm_output import format_row
from tests.support.waiting import wait_for


def with_rule(config, users):
    rules = parse_config(f"RuleName=a User={users} Addrs=9", Path("/slingshot.conf")).rules
    return replace(config, rules=rules)


def grant(service, job):
    return service.grant(StepRequest(job, "0", OWNER, 2), 60)


@pytest.fixture
def formats(monkeypatch):
    """Slurm has every job that it is asked for. This lists the columns of each query."""
    asked = []

    def answer(argv, extra=None):
        if "config" in argv:
            return 0, f"ClusterName = prod\nSlurmUser = slurm({os.geteuid()})\n", ""
        if argv[0] != "squeue":
            return 0, "", ""
        asked.append(extra["SQUEUE_FORMAT2"])
        row = {"HetJobID": "N/A", "UserID": OWNER, "State": "RUNNING", "NumNodes": 2}
        row |= {"RestartCnt": 0, "EndTime": "N/A", "Cluster": "prod", "Licenses": ""}
        return 0, "".join(format_row(row | {"JobID": n}, extra) + "\n" for n in range(1, 999)), ""

    monkeypatch.setattr(run, "_capture", answer)
    return asked


@pytest.fixture
def database_answers(monkeypatch):
    """The user database hangs until this is set."""
    event = threading.Event()
    monkeypatch.setattr(pwd, "getpwuid", lambda _: event.wait() and SimpleNamespace(pw_name="bob"))
    yield event
    event.set()


def test_squeue_is_asked_for_names_only_while_a_rule_has_one(make_sim, formats):
    config = config_for(make_sim())
    service = Service(with_rule(config, "Alice"))
    found = [(grant(service, 1).addrs, "UserName" in formats[-1])]
    for job, settings in enumerate([config, with_rule(config, OWNER), service.config], 2):
        service.reload(settings)
        found.append((grant(service, job).addrs, "UserName" in formats[-1]))
    assert found == [(9, True), (4, False), (9, False), (9, True)]


def test_a_name_reaches_the_events_but_no_grant_waits_for_it(make_sim, formats, database_answers):
    service, jobs, events = Service(config_for(make_sim())), iter(range(1, 999)), []
    service.events.subscribers.append(events.append)

    def name_of_next_job():
        assert grant(service, next(jobs))
        return [one for one in events if isinstance(one, Registered)][-1].job.leader.user

    assert name_of_next_job() == ""
    database_answers.set()
    assert wait_for(name_of_next_job, "the name") == "bob"


def test_a_rule_that_is_reloaded_during_the_query_still_matches(make_sim, database_answers):
    database_answers.set()
    config, slurm = config_for(make_sim()), MemorySlurm()
    service = Service(config, slurm=slurm)
    slurm.set(1)
    slurm.after_query = lambda: service.reload(with_rule(config, "bob"))
    assert grant(service, 1).addrs == 9
