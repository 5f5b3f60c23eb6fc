"""Keeps the machine's speed, and what earlier tests have left open, out of these tests."""

import pytest

from slingshot.core import pool, registrar
from slingshot.fabric import connections
from slingshot.fabric.tls import TlsClient

_FOR_EVER = 600  # longer than a test may take


@pytest.fixture(autouse=True)
def patient_core(monkeypatch):
    """A slow answer changes what the core sends next. A test of that asks for a fixture below."""
    monkeypatch.setattr(connections, "_MIN_PATIENCE_SECONDS", _FOR_EVER)
    monkeypatch.setattr(connections, "_PROVEN_SECONDS", _FOR_EVER)
    monkeypatch.setattr(pool, "_RECLAIM_SECONDS", _FOR_EVER)
    monkeypatch.setattr(registrar, "_SLOW_SLURM_SECONDS", _FOR_EVER)


@pytest.fixture
def impatient_with_fm(patient_core, monkeypatch, seconds=connections._MIN_PATIENCE_SECONDS):
    """The test must bear it if a sound request is given up too."""
    monkeypatch.setattr(connections, "_MIN_PATIENCE_SECONDS", seconds)


@pytest.fixture
def impatient_with_slurm(patient_core, monkeypatch, seconds=registrar._SLOW_SLURM_SECONDS):
    """The test must hold Slurm's answer back, so that it is late on any machine."""
    monkeypatch.setattr(registrar, "_SLOW_SLURM_SECONDS", seconds)


@pytest.fixture(autouse=True)
def close_connections(monkeypatch):
    """Most tests never stop their service, or run a command whose process would have ended.

    Idle threads keep a client for a minute after its test, and `gc.freeze` may for good.
    """
    made, make = [], TlsClient.__init__

    def make_and_note(client, *arguments, **options):
        make(client, *arguments, **options)
        made.append(client)

    monkeypatch.setattr(TlsClient, "__init__", make_and_note)
    yield
    for client in made:
        client.close()
