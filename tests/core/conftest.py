"""Most of these tests never start their service, and so never stop it."""

import pytest

from slingshot.fabric import Fabric


@pytest.fixture(autouse=True)
def close_fabrics(monkeypatch):
    """Idle threads keep a service, and with it its connections, for a minute after its test."""
    made, make = [], Fabric.__init__

    def make_and_note(fabric, *arguments, **options):
        make(fabric, *arguments, **options)
        made.append(fabric)

    monkeypatch.setattr(Fabric, "__init__", make_and_note)
    yield
    for fabric in made:
        fabric.close()
