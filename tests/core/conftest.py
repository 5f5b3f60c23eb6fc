"""Most of these tests never stop their service, or run a command whose process would have ended."""

import pytest

from slingshot.fabric.tls import TlsClient


@pytest.fixture(autouse=True)
def close_connections(monkeypatch):
    """Idle threads keep a client for a minute after its test, and `gc.freeze` may for good."""
    made, make = [], TlsClient.__init__

    def make_and_note(client, *arguments, **options):
        make(client, *arguments, **options)
        made.append(client)

    monkeypatch.setattr(TlsClient, "__init__", make_and_note)
    yield
    for client in made:
        client.close()
