"""Which of a job's answers reach its AdminComment, and when."""

import pytest

from slingshot.daemon.comments import Comments
from slingshot.events import StepAnswered
from slingshot.slurm import admin_comment
from slingshot.slurm.admin_comment import CommentedJob
from tests.support.core import OWNER, CoreSite
from tests.support.waiting import wait_for


class Site(CoreSite):
    def answer(self, job, outcome, detail, **more):
        """Without Slurm's word on the job, as from a lease."""
        self.service.events.publish(StepAnswered(self.request(job), outcome, detail, 0, **more))


@pytest.fixture
def comments(monkeypatch):
    found = {}

    def read(jobs):
        return {job: CommentedJob(job, OWNER, 0, False, found.get(job, "")) for job in jobs}

    monkeypatch.setattr(admin_comment, "read_comments", read)
    monkeypatch.setattr(admin_comment, "set_comment", lambda job, t: found.update({job.label: t}))
    return found


@pytest.fixture
def it(make_sim, comments):
    site = Site(make_sim(), admin_comment="yes")
    site.grant(1)
    Comments(site.service).start()
    yield site
    site.close()


def test_a_grant_from_a_lease_replaces_a_refusal(it, comments):
    it.answer(1, "too_slow", "late")
    wait_for(lambda: comments == {1: "[hwcoll: refused, too_slow: late]"}, "the refusal")
    it.answer(1, "granted", "prod-1")
    wait_for(lambda: comments == {1: "[hwcoll: granted 4 address(es) as prod-1]"}, "the grant")


def test_a_refusal_waits_for_what_the_next_daemon_may_write(it, comments, monkeypatch):
    monkeypatch.setattr("slingshot.daemon.comments._RETRY_SECONDS", 3600)
    it.answer(2, "fm_error", "down", is_final=False)
    it.answer(3, "fm_error", "down")
    wait_for(lambda: 3 in comments, "the final refusal")
    assert 2 not in comments
