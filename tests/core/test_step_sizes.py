"""What the daemon makes of the sizes that slingshot_client.h gives a meaning."""

import pytest

from slingshot.daemon.exchange import Deferred
from slingshot.daemon.steps import Steps
from slingshot.model import MAX_ID
from tests.support.core import OWNER, SECONDS, CoreSite


@pytest.mark.parametrize(
    ("step_nodes", "job_nodes", "status"),
    [(0, 2, "skipped"), (MAX_ID, 2, "granted"), (MAX_ID, 1, "skipped")],
)
def test_only_the_largest_size_leaves_it_to_the_jobs(make_sim, step_nodes, job_nodes, status):
    site = CoreSite(make_sim())
    site.slurm.set(1, nodes=job_nodes)
    request = {"op": "grant", "job": "1", "step": "0", "nodes": str(step_nodes), "wait_ms": "60000"}
    reply = Steps(site.service).answer(OWNER, request, 0)
    if isinstance(reply, Deferred):
        reply.ready.result(SECONDS)
        reply = reply.reply()
    site.close()
    assert reply["status"] == status
