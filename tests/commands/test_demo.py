import re
from pathlib import Path

import pytest

from tests.support.daemon import admin

pytestmark = pytest.mark.slurm

STORY = [
    "registered demo-1 with 4 addresses",
    r"task 0 on n1:.*FI_CXI_COLL_MCAST_TOKEN=\*\*\* .*created multicast (\d+)",
    r"task 1 on n2:.*FI_CXI_COLL_JOB_ID=demo-1",
    r"FM holds: demo-1 \(quota 4, addresses by step \{'0': \[\1\]\}\)",
    r"srun exited with 0.*FM got: PATCH \S+/demo-1 .*addresses by step \{\}",
    r"deleted demo-1: job 1 has ended.*FM holds: nothing",
    r"deleted demo-2: job 2 has ended.*FM holds: nothing",
    r"srun: slingshot: waiting up to 300 s for hardware collectives: .*FM: started again",
    r"task 0 on n\d:.*FI_CXI_COLL_JOB_ID=demo-3.*created multicast",
    r"task 1 on n\d:.*FI_CXI_COLL_JOB_ID=demo-3.*srun exited with 0",
    r"  (/tmp/\S+) is gone",
]


def test_demo_shows_a_jobs_life_and_leaves_nothing_behind():
    result = admin("demo")
    assert (result.returncode, result.stderr) == (0, "")
    story = re.search(".*".join(STORY), result.stdout, re.DOTALL)
    assert story, result.stdout
    assert not Path(story[2]).exists()
