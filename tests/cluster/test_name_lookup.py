"""A failed host name lookup. It runs in the private network, so no name server is reached."""

import pytest

from slingshot.errors import FabricError
from slingshot.fabric import Fabric
from slingshot.sandbox.network import only_loopback_is_up
from tests.support.core import config_for


def test_unknown_host_name_has_its_own_message(make_sim):
    assert only_loopback_is_up()
    config = config_for(make_sim(), fm_mtls_url="https://fm.invalid", fm_timeout=60)
    with pytest.raises(FabricError, match="no such host name; check fm_url"):
        Fabric(config).names()
