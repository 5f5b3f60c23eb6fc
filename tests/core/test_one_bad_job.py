"""Slurm answers about every job but one."""

import pytest

from slingshot.core.context import Context
from slingshot.core.reconcile import Reconciler
from slingshot.core.service import Service
from slingshot.errors import SlurmError
from slingshot.model import MAX_ID, UNREADABLE, StepRequest
from tests.support.core import OWNER, Clock, MemorySlurm, config_for

BAD, GOOD = 1, 2


class SlurmWithBadJob(MemorySlurm):
    def _read_components(self, ids):
        if set(ids) == {BAD}:
            raise SlurmError("slurmrestd cannot show this job")
        return super()._read_components(ids)


def test_job_whose_row_stays_unreadable_is_asked_about_ever_less_often(make_sim):
    clock = Clock()
    slurm = MemorySlurm(runtime=clock)
    slurm.set(BAD, state=UNREADABLE, owner=MAX_ID)
    slurm.after_query = lambda: clock.sleep(0.01)
    service = Service(config_for(make_sim()), clock, slurm=slurm)
    setup = service.set_up(StepRequest(BAD, "0", OWNER, 2), 3)
    assert "cannot be read" in str(setup.outcome.exception(60))
    assert 2 < slurm.queries < 20


def test_failed_query_about_one_job_spares_those_that_were_asked_about_with_it(make_sim):
    sim = make_sim()
    sim.plant_many([f"prod-{BAD}", f"prod-{GOOD}"])
    core = Context(config_for(sim), None, slurm=SlurmWithBadJob())
    reconciler = Reconciler(core)
    reconciler.reclaim(reconciler.survey({BAD, GOOD}))
    assert list(sim.jobs()) == [f"prod-{BAD}"]


def test_queries_that_all_fail_give_slurms_own_reason():
    slurm = MemorySlurm()
    slurm.down = True
    with pytest.raises(SlurmError, match="slurmctld is down"):
        slurm.some_jobs([BAD, GOOD])
