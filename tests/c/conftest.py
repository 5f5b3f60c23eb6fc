"""Runs client_driver.c against scripted daemons."""

import contextlib
import subprocess

import pytest

from tests.c.driver import NEVER_MS
from tests.c.fake_daemon import (
    FakeDaemon,
)
from tests.c.toolchain import HERE, compile_program


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    wrap = "-Wl,--wrap=getaddrinfo,--wrap=getpwnam_r"
    folder = tmp_path_factory.mktemp("c")
    return compile_program(folder, "client_driver", HERE / "fake_lookups.c", wrap)


@pytest.fixture
def command(driver, munged):
    def build(op, *servers, **options):
        addresses = ",".join(getattr(server, "address", server) for server in servers)
        defaults = {"servers": addresses, "munge_socket": munged.socket, "timeout_ms": NEVER_MS}
        return [driver, op, *(f"{key}={value}" for key, value in (defaults | options).items())]

    return build


@pytest.fixture
def ask(command):
    def run(*arguments, **options):
        result = subprocess.run(
            command(*arguments, **options), capture_output=True, text=True, timeout=60
        )
        assert (result.returncode, result.stderr) == (0, "")
        return dict(line.split("=", 1) for line in result.stdout.splitlines())

    return run


@pytest.fixture
def daemon(munged):
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(FakeDaemon(munged, *args, **options))
