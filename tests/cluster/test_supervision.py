"""The daemon with a socket and a watchdog, as systemd gives them. See also tests/systemd."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from select import select

import pytest

from slingshot.sandbox.network import free_port
from tests.support.daemon import Daemon, write_config
from tests.support.metrics import get

# The socket is taken from another process, so that the test keeps it, as systemd does.
WITH_SOCKET = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as giver:
    giver.connect(sys.argv[1])
    (passed,) = socket.recv_fds(giver, 1, 1)[1]
os.dup2(passed, 3)
os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
os.execv(sys.executable, [sys.executable, "-m", "slingshot", *sys.argv[2:]])
"""


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_daemon(tmp_path, munged, stack):
    def make(listen, port, env=None, settings=None, **options):
        settings = {"listen": listen, "munge_socket": munged.socket, **(settings or {})}
        config = write_config(tmp_path / "slingshot.conf", settings)
        environment = {**os.environ, "PATH": "/nonexistent", **(env or {})}
        daemon = Daemon(config, port, environment, munged, **options)
        stack.callback(daemon.kill)
        return daemon

    return make


@pytest.fixture
def start_with_socket(make_daemon, public_dir, stack):
    path = str(public_dir / "giver")
    giver = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    giver.settimeout(60)

    def give(listener):
        with giver.accept()[0] as taker:
            socket.send_fds(taker, [b"."], [listener.fileno()])

    def start(listener, listen, port, **settings):
        command = sys.executable, "-c", WITH_SOCKET, path
        daemon = make_daemon(listen, port, settings=settings, command=command)
        with ThreadPoolExecutor() as pool:
            pool.submit(give, listener)
            return daemon.start()

    return start


def every_interface(port):
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, dualstack_ipv6=both)


@pytest.mark.parametrize("host", ["", "127.0.0.1"])
def test_a_request_between_two_daemons_is_answered(start_with_socket, stack, host):
    port = free_port()
    listener = socket.create_server((host, port)) if host else every_interface(port)
    stack.enter_context(listener)
    assert start_with_socket(listener, f"{host}:{port}", port).stop() == 0
    with socket.create_connection(("127.0.0.1", port), timeout=60) as early:
        early.sendall(b"\xff" * 4)
        daemon = start_with_socket(listener, f"{host}:{port}", port)
        assert b"a request may be" in early.recv(200)
    assert daemon.status()["version"]
    assert "not using" not in daemon.log()


def test_the_metrics_port_leaves_the_passed_socket_alone(start_with_socket, stack):
    port, metrics = free_port(), free_port()
    listener = stack.enter_context(every_interface(port))
    daemon = start_with_socket(listener, f":{port}", port, metrics_listen=f"127.0.0.1:{metrics}")
    assert daemon.status()["version"]
    assert get(metrics, "/healthz")[0] == 200
    assert "not using" not in daemon.log()


@pytest.mark.parametrize("same_port", [False, True])
def test_listen_wins_over_a_socket_that_disagrees(start_with_socket, stack, same_port):
    theirs = free_port()
    ours = theirs if same_port else free_port()
    listener = stack.enter_context(every_interface(theirs))
    daemon = start_with_socket(listener, f"127.0.0.1:{ours}", ours)
    assert daemon.status()["version"]
    assert f"ListenStream=127.0.0.1:{ours}," in daemon.log()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", theirs))


def test_the_watchdog_beats_without_slurm_munged_or_the_fm(
    make_daemon, make_sim, public_dir, stack
):
    systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(path := str(public_dir / "notify"))
    systemd.settimeout(60)
    # Like a frozen munged, it takes connections and never answers.
    mute = str(public_dir / "munge")
    munged = stack.enter_context(socket.create_server(mute, family=socket.AF_UNIX))
    sim, port = make_sim(), free_port()
    sim.stop()
    env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "1600000"}
    settings = sim.settings() | {"munge_socket": mute}
    daemon = make_daemon(f"127.0.0.1:{port}", port, env, settings).start()
    assert systemd.recv(100) == b"READY=1"

    clients = [socket.create_connection(daemon.address, timeout=60) for _ in range(5)]
    for client in clients:
        stack.enter_context(client).sendall(b"\0\0\0\x0bMUNGE:AAAA:")
    assert select([munged], [], [], 60)[0]
    assert b"does not answer" in clients[0].recv(200)
    while select([systemd], [], [], 0)[0]:
        systemd.recv(100)
    assert [systemd.recv(100) for _ in range(2)] == [b"WATCHDOG=1"] * 2
    assert "will restart" not in daemon.log()
