"""The real limits on a connection to the fabric manager, which the core's tests lengthen."""

from unittest.mock import Mock

from slingshot.fabric.connections import Connections
from tests.support.core import Clock


def test_a_post_avoids_a_connection_that_was_idle_for_a_second_and_has_a_second_for_its_reply():
    rest = Mock()
    Connections(rest, Clock()).request("POST", "POST", "https://fm/jobs/", body=b"{}")
    assert rest.request.call_args.kwargs == {"max_idle": 1, "patience": 1}
