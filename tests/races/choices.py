"""What Hypothesis may choose for a move's arguments."""

from hypothesis import strategies as st

from tests.races.network import FAULTS, PAUSES
from tests.races.world import CRON, LONGEST_WAIT, MODES


def twists_at(*targets):
    """Often none, and more often a pause than a fault: those make for the deepest schedules."""
    pauses = [(target, pause) for target in targets for pause in PAUSES]
    faults = [(target, fault) for target in targets for fault in FAULTS]
    twist = st.sampled_from(pauses * 3 + faults)
    return st.one_of(st.just(()), st.tuples(twist), st.tuples(twist, twist))


GRANT = twists_at("jobs", "GET", "POST", 1, 4)
RELEASE = twists_at("PATCH", 1)
SWEEP = twists_at("LIST", "jobs", "DELETE", "GET", "steps", "show job", "show step", "PATCH", 1)
CHECK = twists_at("GET", "jobs", "steps", "show job", "show step", "PATCH", 1)
NEXT = twists_at(1, 2, 3, "DELETE", "PATCH")
# These leave a verdict or a write in the air while the job moves on.
STALE_SWEEP = st.sampled_from([(("DELETE", "late"),), (("jobs", "pause after"),)]) | SWEEP
STALE_GRANT = st.sampled_from([(("jobs", "pause after"),), (("POST", "pause before"),)]) | GRANT
STALE_RELEASE = st.sampled_from([(("PATCH", "late"),), (("PATCH", "pause before"),)]) | RELEASE
# These leave a release to be tried again after a while.
FAILED_RELEASE = st.just((("PATCH", "outage"),)) | STALE_RELEASE
INDEX = st.sampled_from(range(6))  # taken modulo the number of candidates
DAEMON = st.sampled_from([0, 1])
DAEMON_OR_NONE = st.sampled_from([0, 1, None])
PROCESS = st.sampled_from([0, 1, CRON])
HINTED = st.sampled_from([(), (0, 1), (0,), (1,)])
MODE = st.sampled_from(MODES)
TROUBLE = st.sampled_from([None, "slow Slurm", "silence"])
GAP = st.sampled_from([0, 0.1, 0.5, 1.5])
SERVERS = st.sampled_from([(0,), (0,), (1,), (0, 1), (1, 0)])
WAIT = st.sampled_from([20, 5, LONGEST_WAIT, 1])
CREATION = st.sampled_from([0, 0, None, 0.5, 3])  # of a waiting srun's step; see Launch
LENGTH = st.integers(1, 450).map(lambda tenths: tenths / 10)  # of trouble, in seconds


def pick(candidates, index):
    return candidates[index % len(candidates)]
