"""For tests in which a real deadline must pass, but only after the work that leads up to it.

No limit is both long enough for the slowest machine and short enough to wait for on every run.
So such a test multiplies its limits by `stretch`, which follows the machine's present speed. A
test that need not see a deadline pass gives it a long one instead.
"""

import math
import subprocess
import sys
import timeit

import pytest

_WORK = sys.executable, "-S", "-c", "sum(range(10**6))"
_SECONDS_FOR_WORK = 0.06  # on the slowest machine that the tests' own limits suit
_MAX_STRETCH = 9


@pytest.fixture
def stretch():
    seconds = timeit.timeit(lambda: subprocess.run(_WORK, check=True), number=3) / 3
    return min(math.ceil(seconds / _SECONDS_FOR_WORK), _MAX_STRETCH)
