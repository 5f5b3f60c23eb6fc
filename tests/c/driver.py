"""What the tests that run client_driver.c share, besides the fixtures in conftest.py."""

from tests.c.fake_daemon import replying, variables_of

# Longer than a test may take: whatever passes with it did not wait for the deadline.
NEVER_MS = 600_000
SOON_MS = 1000
GRANTED = {"grant": "ok", **variables_of(step=3)}
NO_VARIABLES = dict.fromkeys(variables_of(step=3), "(unset)")
UNAVAILABLE = replying(status="unavailable", code="fm", reason="the fabric manager is down")
