"""What our own daemon does with requests that it should not serve."""

import contextlib
import selectors
import socket
from pathlib import Path

import pytest

from slingshot.core.grant import MAX_REQUESTS_PER_USER
from slingshot.errors import AuthError, TryAgain
from slingshot.native.munge import Munge
from slingshot.protocol import wire
from slingshot.sandbox.munged import Munged
from tests.support.daemon import ADMIN, Daemon
from tests.support.site import reasons_in, tasks_in
from tests.support.users import OTHER_USER, USER, uid_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


@pytest.fixture
def daemon(site):
    return site.start_daemon(cleanup_period=3600, fm_timeout=120)


@pytest.fixture
def munge(munged):
    return Munge(munged.socket)


def request(op, **fields):
    fields = {"v": 1, "op": op, "nonce": "0" * 32, "wait_ms": 30_000} | fields
    return wire.encode({key: str(value) for key, value in fields.items()})


def send(daemon, data):
    connection = socket.create_connection(daemon.address, timeout=60)
    connection.sendall(data)
    return connection


def receive(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read(wire.frame_length(stream.read(4)))


@pytest.fixture
def ask(site, daemon):
    """Sends a request as a user, and returns the reply as that user reads it."""

    def ask(user, op, **fields):
        socket_option = f"--socket={site.cluster.munged.socket}"
        signed = site.run("munge", socket_option, input=request(op, **fields).decode(), user=user)
        ask.credential = receive(send(daemon, wire.frame(signed.stdout.strip().encode())))
        opened = site.run(
            "unmunge", "-m", "/dev/null", socket_option, input=ask.credential.decode(), user=user
        )
        return wire.decode(opened.stdout.encode())

    return ask


def test_token_goes_only_to_the_owner(site, ask, munge):
    job = site.allocate(user=USER)
    for step in 0, 10:  # without a lease, then with one
        for stranger in OTHER_USER, "slurm", None:
            reply = ask(stranger, "grant", job=job, step=step, nodes=2, uid=uid_of(USER))
            assert (reply["code"], "token" in reply) == ("not_owner", False)
        assert ask(USER, "grant", job=job, step=step, nodes=2)["status"] == "granted"
    with pytest.raises(AuthError, match="Unauthorized"):
        munge.decode(ask.credential)


def test_only_an_administrator_reads_the_whole_history(daemon, ask):
    bounds = {"table": "runs", "since": 0, "until": 2**32 - 1, "after": 0}
    assert "page" in ask(None, "history", **bounds)
    assert ask(USER, "history", **bounds)["code"] == "not_admin"


def test_stranger_can_neither_release_a_step_nor_end_a_job(site, daemon, ask):
    job = site.allocate(user=USER)
    site.sim.plant(f"prod-{job}", steps={"0": [1]})
    ask(USER, "grant", job=job, step=0, nodes=2)
    assert ask(OTHER_USER, "end", job=job)["code"] == "not_admin"
    assert ask(OTHER_USER, "check", job=job, name=f"prod-{job}", step=0)["code"] == "not_admin"
    assert '"events": []' in ask(OTHER_USER, "explain", job=job)["json"]
    ask(OTHER_USER, "release", name=f"prod-{job}", step=0)
    daemon.wait_for_log("may not release")
    assert site.writes() == []
    ask(USER, "release", name=f"prod-{job}", step=0)
    wait_for(lambda: not site.held_steps(job), "the owner's release")


def test_replayed_or_foreign_credential_is_refused(site, daemon, munge, make_public_dir):
    grant = request("grant", job=site.allocate(), step=0, nodes=2)
    frame = wire.frame(munge.encode(grant))
    assert b"status=granted" in munge.decode(receive(send(daemon, frame)))[1]
    assert receive(send(daemon, frame)).startswith(
        b"!the daemon cannot accept the request: MUNGE: Replayed"
    )
    with Munged(make_public_dir()) as foreign:
        frame = wire.frame(Munge(foreign.socket).encode(grant))
    assert b"Invalid credential" in receive(send(daemon, frame))


def test_bad_request_is_refused(site, daemon, munge):
    good = {"op": "grant", "job": site.allocate(), "step": 0, "nodes": 2}
    for fields, code in [
        ({"v": 2}, "version"),
        ({"op": "dance"}, "version"),
        ({"cluster": "other"}, "wrong_cluster"),
        ({"job": 0}, "bad_request"),
        ({"job": 2**32}, "bad_request"),
        ({"job": "1,2"}, "bad_request"),
        ({"job": 2**32 - 1}, "not_owner"),
        ({"step": "../1"}, "bad_request"),
        ({"step": 4294967291}, "bad_request"),
    ]:
        frame = wire.frame(munge.encode(request(**good | fields)))
        assert wire.decode(munge.decode(receive(send(daemon, frame)))[1])["code"] == code, fields
    assert site.writes() == []


def test_daemon_takes_both_methods_while_a_cluster_changes_over(site, fake_sackd):
    cluster = site.cluster
    env = cluster.env | {"SLURM_SACK_SOCKET": fake_sackd.path}
    daemon = Daemon(site.config(auth="munge,slurm"), cluster.ports[0], env, cluster.munged)
    site.daemons.append(daemon.start())
    job = site.allocate()
    # With use_client_ids, the token of a user in many groups is far larger than MUNGE's limit.
    fake_sackd.extra_claims = {"id": {"groups": {f"project{n}": n for n in range(1000)}}}
    for auth in "munge", "slurm":
        cluster.plug(auth=auth, hint=False)
        tasks = tasks_in(site.step(job, env={"SLURM_SACK_SOCKET": fake_sackd.path}).stdout)
        assert [len(task) for task in tasks] == [6, 6]


def test_munge_site_loads_no_libsodium(daemon):
    assert "libsodium" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_key_from_a_later_release_is_ignored(site, ask):
    reply = ask(None, "grant", job=site.allocate(), step=0, nodes=2, not_invented_yet=1)
    assert reply["status"] == "granted"


def test_bad_frames_get_a_plain_reason(daemon, munge):
    for data, reason in [
        ((4097).to_bytes(4, "big"), b"4096 bytes at most"),
        (b"GET / HTTP/1.0\r\n\r\n", b"4096 bytes at most"),
        (wire.frame(b""), b"MUNGE"),
        (wire.frame(munge.encode(b"v=1\nv=1\n")), b"repeats a key"),
        (wire.frame(munge.encode(b"\xff\x00")), b"not lines of key=value"),
        (wire.frame(b"never finished")[:-1], b"within 5 s"),
    ]:
        answer = receive(send(daemon, data))
        assert answer.startswith(b"!")
        assert reason in answer


def test_reply_from_a_daemon_of_the_wrong_user_is_not_believed(site, public_admin):
    config = site.config(fm_url=None)
    cluster = site.cluster
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged, [public_admin], USER)
    site.daemons.append(daemon.start())
    (line,) = reasons_in(site.run("srun", "-N2", "true"))
    assert f"uid {uid_of(USER)}" in line
    with pytest.raises(TryAgain, match="not root or daemon_user"):
        daemon.status()
    cluster.plug(daemon_user=USER)
    (line,) = reasons_in(site.run("srun", "-N2", "true"))
    assert "fm_url is not set" in line


@pytest.mark.parametrize("file_limit", [None, 600], ids=["default limit", "low limit"])
def test_real_step_is_granted_among_a_thousand_idle_and_trickling_connections(site, file_limit):
    cluster = site.cluster
    limit = ["prlimit", f"--nofile={file_limit}"] if file_limit else []
    daemon = Daemon(site.config(), cluster.ports[0], cluster.env, cluster.munged, [*limit, *ADMIN])
    site.daemons.append(daemon.start())
    job = site.allocate()
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(send(daemon, b"")) for _ in range(1000)]
        slow = [stack.enter_context(send(daemon, b"\0\0\1\0M")) for _ in range(1000)]
        assert [len(task) for task in tasks_in(site.step(job).stdout)] == [6, 6]
        assert (b"limit of 300 connections" if file_limit else b"within 5 s") in receive(slow[0])
        assert receive(idle[0]).startswith(b"!")


def test_user_past_the_limit_is_refused_at_once_and_others_are_served(site, daemon, munge, ask):
    mine, theirs = site.allocate(), site.allocate(user=USER)
    site.sim.add_fault("hang", name=f"prod-{mine}")

    def start(step):
        grant = request("grant", job=mine, step=step, nodes=2, wait_ms=120_000)
        return send(daemon, wire.frame(munge.encode(grant)))

    waiting = [start(step) for step in range(MAX_REQUESTS_PER_USER + 1)]
    # Several threads decode requests, so the one too many need not be the last that was sent.
    with selectors.DefaultSelector() as selector:
        for connection in waiting:
            selector.register(connection, selectors.EVENT_READ)
        ((refused, _),) = selector.select(60)
    waiting.remove(refused.fileobj)
    assert b"1024 requests in flight" in munge.decode(receive(refused.fileobj))[1]
    wait_for(lambda: site.sim.stats()["faults"], "my registration to hang")
    assert ask(USER, "grant", job=theirs, step=0, nodes=2)["status"] == "granted"
    site.sim.clear_faults()
    replies = [wire.decode(munge.decode(receive(connection))[1]) for connection in waiting]
    assert {reply["token"] for reply in replies} == {
        site.sim.jobs()[f"prod-{mine}"]["sessionToken"]
    }
    assert [name for _, name, _ in site.writes()] == [f"prod-{theirs}", f"prod-{mine}"]


def test_second_daemon_on_the_same_port_says_so(site, daemon):
    result = site.admin("serve")
    assert result.returncode == 1
    assert "Address already in use; is another daemon running?" in result.stderr
