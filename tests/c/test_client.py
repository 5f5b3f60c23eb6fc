"""The public C header, used from a C program against scripted daemons and a real munged."""

import os
import re
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from slingshot.native.munge import Munge
from slingshot.sandbox.munged import Munged
from tests.c.driver import GRANTED, NEVER_MS, NO_VARIABLES, SOON_MS, UNAVAILABLE
from tests.c.fake_daemon import (
    GRANT,
    dead_address,
    frame,
    frozen,
    healthy,
    replying,
)
from tests.support.freezing import stopped
from tests.support.users import OTHER_USER, USER, uid_of

HEDGE_MS = 250  # how long a silent server has before the next is asked


def failure(error, status="unavailable"):
    return {"grant": status, "error": error, **NO_VARIABLES}


def test_grant_gives_the_six_variables(ask, daemon):
    server = daemon()
    assert ask("grant", server, cluster="prod", require=1) == GRANTED
    request = server.await_request("grant")
    assert re.fullmatch("[0-9a-f]{32}", request.pop("nonce"))
    assert 0 < int(request.pop("wait_ms")) <= NEVER_MS
    assert request == {
        "v": "1",
        "op": "grant",
        "cluster": "prod",
        "job": "7",
        "step": "3",
        "nodes": "4",
        "restart": "1",
        "mode": "require",
    }


def test_cacert_is_a_seventh_variable_and_unknown_keys_are_ignored(ask, daemon):
    server = daemon(replying(**GRANT, cacert="/etc/fm ca.pem", future_key="x" * 40_000))
    assert ask("grant", server) == GRANTED | {"FI_CXI_COLL_FABRIC_MGR_CACERT": "/etc/fm ca.pem"}


@pytest.mark.parametrize(
    ("sent", "status"), [("skipped", "skipped"), ("refused", "refused"), ("novel", "refused")]
)
def test_an_answer_other_than_unavailable_is_final(ask, daemon, sent, status):
    server = daemon(replying(status=sent, reason="déjà vu"))
    assert ask("step", server, daemon(frozen)) == failure("déjà vu", status)


def test_long_reason_is_cut_between_characters(ask, daemon):
    server = daemon(replying(status="refused", reason="€" * 512))
    assert ask("grant", server)["error"] == "€" * 170


@pytest.mark.parametrize(("size", "error"), [(0, None), (1, ""), (7, "daemon")])
def test_error_fits_the_callers_buffer(ask, size, error):
    assert ask("grant", dead_address(), dead_address(), error_size=size).get("error") == error


def raw(payload):
    return lambda call: call.send(frame(call.sign(payload(call))))


def replayed(call):
    credential = call.sign(call.payload(**GRANT))
    call.munge.decode(credential)
    call.send(frame(credential))


BAD_REPLIES = {
    "closed": (lambda call: None, "closed without a whole reply"),
    "cut header": (lambda call: call.send(b"\0\0"), "closed without a whole reply"),
    "cut body": (lambda call: call.send(frame(b"MUNGE:abc")[:-1]), "closed without a whole reply"),
    "empty": (lambda call: call.send(frame(b"")), "empty or too long"),
    "oversized": (lambda call: call.send(struct.pack("!I", 65537)), "empty or too long"),
    "web server": (lambda call: call.send(b"HTTP/1.1 400 Bad\r\n"), "is this the daemon's port?"),
    "not MUNGE": (lambda call: call.send(frame(b"x" * 65536)), "MUNGE rejects the reply"),
    "replayed": (replayed, "MUNGE rejects the reply"),
    "plain": (
        lambda call: call.send(frame(b"!too\x1b\xc2\x9b many\r\n")),
        "unauthenticated refusal: too many",
    ),
    "wrong uid": (replying(user=OTHER_USER, **GRANT), "not root or daemon_user slurm"),
    "wrong nonce": (replying(nonce="0" * 32, **GRANT), "to another request"),
    "version 2": (replying(v=2, **GRANT), "not of protocol version 1"),
    "no payload": (raw(lambda call: b""), "malformed reply"),
    "no status": (replying(), "malformed reply"),
    "two statuses": (raw(lambda call: call.payload(**GRANT) + b"status=ok\n"), "malformed reply"),
    "escape": (replying(status="refused", reason="\x1b[2J"), "malformed reply"),
    "NUL": (replying(**GRANT | {"token": "a\0b"}), "malformed reply"),
    "bare ok": (replying(status="ok"), "another kind of request"),
    "no token": (replying(**GRANT | {"token": None}), "malformed grant"),
    "long token": (replying(**GRANT | {"token": "t" * 4097}), "malformed grant"),
}


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_bad_reply_is_explained_and_the_next_server_is_asked(ask, daemon, kind):
    script, cause = BAD_REPLIES[kind]
    bad = daemon(script)
    alone = ask("grant", bad)
    assert alone == failure(alone["error"])
    assert alone["error"].startswith(f"daemon {bad.address}: ")
    assert cause in alone["error"]
    assert GRANT["token"] not in alone["error"]
    assert ask("grant", bad, daemon()) == GRANTED


def test_reply_under_another_munge_key_is_refused(ask, daemon, public_dir):
    with Munged(public_dir) as foreign:
        sign = Munge(foreign.socket).encode
        server = daemon(lambda call: call.send(frame(sign(call.payload(**GRANT)))))
        assert "MUNGE rejects the reply" in ask("grant", server)["error"]


@pytest.mark.parametrize(
    ("sender", "options"),
    [
        ("slurm", {}),
        (USER, {"daemon_user": USER}),
        (USER, {"daemon_user": uid_of(USER)}),
        ("root", {"daemon_user": "hangs"}),
    ],
)
def test_root_and_daemon_user_are_trusted(ask, daemon, sender, options):
    assert ask("grant", daemon(replying(user=sender, **GRANT)), **options) == GRANTED


def test_unknown_daemon_user_is_named(ask, daemon):
    result = ask("grant", daemon(replying(user=USER, **GRANT)), daemon_user="no-such")
    assert result["error"].endswith("daemon_user no-such does not exist")


def test_ipv6(ask, daemon):
    assert ask("grant", daemon(host="::1")) == GRANTED


def test_second_address_is_tried_when_the_first_refuses(ask, daemon):
    assert ask("grant", f"several.test:{daemon().port}") == GRANTED


def test_second_address_is_tried_when_the_first_is_silent(ask, daemon):
    port = daemon().port
    # Once its backlog is full, a listener drops further connections unanswered.
    with (
        socket.create_server(("127.0.0.2", port), backlog=0),
        socket.create_connection(("127.0.0.2", port)),
    ):
        silent = ask("grant", f"127.0.0.2:{port}", timeout_ms=SOON_MS)
        assert silent["error"].endswith("timed out waiting for the connection")
        assert ask("grant", f"several.test:{port}") == GRANTED


def test_failover_passes_every_kind_of_failure_with_a_new_nonce_each(ask, daemon):
    servers = [daemon(frozen), daemon(UNAVAILABLE), daemon()]
    assert ask("grant", dead_address(), "unknown.test:1", "hangs.test:1", *servers) == GRANTED
    assert len({server.await_request("grant")["nonce"] for server in servers}) == 3
    servers[0].await_abandoned("grant")
    # The lookup that hangs and the frozen daemon each had their time.
    assert NEVER_MS - int(servers[1].await_request("grant")["wait_ms"]) >= 2 * HEDGE_MS


def test_slow_server_may_still_win(ask, daemon):
    hedged, at_work = threading.Event(), threading.Event()

    def once_hedged(call):
        with call.silence():
            hedged.wait()
        at_work.set()
        healthy(call)

    slow = daemon(once_hedged)
    hung = daemon(lambda call: hedged.set() or (at_work.wait() and frozen(call)))
    assert ask("grant", slow, hung) == GRANTED
    hung.await_abandoned("grant")


def test_a_daemons_own_reason_is_preferred(ask, daemon):
    result = ask("grant", dead_address(), daemon(UNAVAILABLE), dead_address())
    assert result == failure("the fabric manager is down")


def test_every_servers_failure_is_reported(ask, daemon):
    dead, silent = dead_address(), daemon(frozen)
    assert ask("grant", dead, silent, "hangs.test:1", timeout_ms=SOON_MS) == failure(
        f"daemon {dead}: cannot connect: Connection refused; "
        f"daemon {silent.address}: timed out waiting for a reply; "
        "daemon hangs.test:1: timed out waiting for the host name's lookup"
    )


def trickling(call):
    call.send(struct.pack("!I", 65536))
    with call.silence():
        while not call.stopping.wait(0.002):
            call.send(b"x")


def test_trickling_reply_gains_no_time(ask, daemon):
    result = ask("grant", daemon(trickling), timeout_ms=30 * SOON_MS)
    assert result["error"].endswith("timed out waiting for a reply")


def test_reply_may_arrive_in_pieces(ask, daemon):
    def byte_by_byte(call):
        call.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in frame(call.sign(call.payload(**GRANT))):
            call.send(bytes([byte]))

    assert ask("grant", daemon(byte_by_byte)) == GRANTED


def test_deadline_covers_the_user_database(ask, daemon):
    server = daemon(replying(user=USER, **GRANT))
    result = ask("grant", server, daemon_user="hangs", timeout_ms=2 * SOON_MS)
    assert result["error"].endswith("timed out waiting for the lookup of daemon_user")


def test_deadline_covers_a_hung_munged(ask, daemon, public_dir, clock):
    with Munged(public_dir) as hung, stopped(hung.pid), clock.silence():
        result = ask("grant", daemon(), munge_socket=hung.socket, timeout_ms=SOON_MS)
    assert result["error"].endswith("timed out waiting for this host's munged")


def test_missing_munged_is_explained(ask, daemon, public_dir):
    error = ask("grant", daemon(), munge_socket=public_dir / "absent")["error"]
    assert "MUNGE cannot sign the request" in error
    assert str(public_dir / "absent") in error


def test_release_to_the_only_server_is_not_waited_for(ask, daemon):
    server = daemon(lambda call: healthy(call) or frozen(call))
    assert ask("step", server) == GRANTED | {"release": "ok"}
    request = server.await_request("release")
    assert (request["name"], request["step"], request["ack"]) == ("prod-7", "3", "0")
    server.await_abandoned("release")


def test_release_goes_first_to_the_server_that_granted(ask, daemon):
    first, second = daemon(frozen), daemon()
    assert ask("step", first, second)["release"] == "ok"
    # Only a release that has another server to fall back on asks for a reply.
    assert "ack" not in second.await_request("release")
    first.await_abandoned("grant")


@pytest.mark.parametrize("fault", [frozen, UNAVAILABLE, lambda call: None])
def test_release_fails_over(ask, daemon, fault):
    first = daemon(lambda call: (healthy if call.request["op"] == "grant" else fault)(call))
    second = daemon(frozen)
    assert ask("step", first, second)["release"] == "ok"
    assert second.await_request("release")["ack"] == "0"
    for hung in (first, second) if fault is frozen else (second,):
        hung.await_abandoned("release")


def test_no_release_without_a_grant(ask, daemon):
    server = daemon()
    assert ask("release-nothing", server)["release"] == "invalid"
    assert server.connections == 0


def test_hint_reaches_every_server_and_awaits_none(ask, daemon):
    servers = [daemon(frozen), daemon(frozen)]
    assert ask("end", *servers) == {"end": "ok"}
    for server in servers:
        request = server.await_request("end")
        assert (request["job"], request["nodes"], request["ack"]) == ("7", "4", "0")
        server.await_abandoned("end")


def test_hint_names_the_server_that_it_missed(ask, daemon):
    dead, alive = dead_address(), daemon()
    assert ask("end", dead, alive)["error"] == f"daemon {dead}: cannot connect: Connection refused"
    assert alive.await_request("end")["job"] == "7"


@pytest.mark.parametrize(
    "options",
    [
        {"servers": ""},
        {"cluster": "prod\nop=end"},
        {"cluster": "c" * 256},
        {"munge_socket": "/" * 108},
        {"daemon_user": "u" * 256},
        {"timeout_ms": -1},
    ],
)
def test_bad_settings_send_nothing(ask, daemon, options):
    server = daemon()
    assert ask("grant", server, **options)["grant"] == "invalid"
    assert server.connections == 0


def test_concurrent_calls_get_their_own_grants_and_leave_nothing_behind(ask, daemon):
    server = daemon(lambda call: call.reply(**GRANT | {"token": call.request["step"]}))
    hung = daemon(frozen)
    assert ask("crowd", hung, server) == {f"token{n}": str(n) for n in range(16)}
    hung.await_abandoned("grant")


def test_descriptors_are_not_inherited_by_programs(command, daemon):
    server = daemon(frozen)
    with subprocess.Popen(command("grant", server)) as process:
        try:
            server.await_request("grant")
            infos = [
                path.read_text()
                for path in Path(f"/proc/{process.pid}/fdinfo").iterdir()
                if int(path.name) > 2
            ]
        finally:
            process.kill()
    assert infos
    assert all(int(re.search(r"flags:\s*(\d+)", info)[1], 8) & os.O_CLOEXEC for info in infos)
