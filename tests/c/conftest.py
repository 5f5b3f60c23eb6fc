"""Runs client_driver.c against scripted daemons."""

import contextlib
import os
import subprocess

import pytest

from tests.c.driver import NEVER_MS
from tests.c.fake_daemon import (
    FakeDaemon,
)
from tests.c.held_clock import HeldClock
from tests.c.toolchain import HERE, compile_program


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    wrap = "-Wl,--wrap=getaddrinfo,--wrap=getpwnam_r"
    folder = tmp_path_factory.mktemp("c")
    fakes = HERE / "fake_lookups.c", HERE / "held_clock.c"
    return compile_program(folder, "client_driver", *fakes, wrap)


@pytest.fixture
def clock(tmp_path_factory):
    return HeldClock(tmp_path_factory.mktemp("clock"))


@pytest.fixture(scope="session")
def clock_library(tmp_path_factory):
    """For LD_PRELOAD, which gives the held clock to a program that was built without it."""
    library = tmp_path_factory.mktemp("c") / "held_clock.so"
    flags = "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread"
    subprocess.run(["gcc", *flags, HERE / "held_clock.c", "-ldl", "-o", library], check=True)
    return str(library)


@pytest.fixture
def command(driver, munged):
    def build(op, *servers, **options):
        addresses = ",".join(getattr(server, "address", server) for server in servers)
        defaults = {"servers": addresses, "munge_socket": munged.socket, "timeout_ms": NEVER_MS}
        return [driver, op, *(f"{key}={value}" for key, value in (defaults | options).items())]

    return build


@pytest.fixture
def ask(command, clock):
    def run(op, *servers, **options):
        # The held clock serves only one caller at a time.
        env = os.environ | ({} if op == "crowd" else clock.env)
        result = subprocess.run(
            command(op, *servers, **options), env=env, capture_output=True, text=True, timeout=60
        )
        assert (result.returncode, result.stderr) == (0, "")
        return dict(line.split("=", 1) for line in result.stdout.splitlines())

    return run


@pytest.fixture
def daemon(munged, clock):
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            FakeDaemon(munged, *args, clock=clock, **options)
        )
