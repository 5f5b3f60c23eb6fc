"""For tests in which a real deadline must pass, but only after the work that leads up to it.

No limit is both long enough for the slowest machine and short enough to wait for on every run.
So such a test multiplies its limits by `stretch`, which is 1. If it fails, it is run again from
the start with a larger one, and a warning says so. A test that need not see a deadline pass gives
it a long one instead.
"""

import warnings

import pytest
from _pytest.runner import runtestprotocol

from tests.support.cluster import PluggedCluster

_FACTORS = 1, 3, 9
_FACTOR = pytest.StashKey()


@pytest.fixture
def stretch(request):
    if (factor := request.node.stash[_FACTOR]) > 1:
        warnings.warn(f"it failed, so its time limits are multiplied by {factor}", stacklevel=1)
    return factor


@pytest.fixture
def patient(shared_cluster):
    """Gives srun and the epilog 30 s, for tests in which neither should give up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PluggedCluster, "defaults", PluggedCluster.defaults | {"timeout_ms": 30000})
        shared_cluster.plug()
        yield
    shared_cluster.plug()


def pytest_runtest_protocol(item, nextitem):
    if "stretch" not in item.fixturenames:
        return None
    where = {"nodeid": item.nodeid, "location": item.location}
    item.ihook.pytest_runtest_logstart(**where)
    for factor in _FACTORS:
        item.stash[_FACTOR] = factor
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if [report.when for report in reports if report.failed] != ["call"]:
            break
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(**where)
    return True
