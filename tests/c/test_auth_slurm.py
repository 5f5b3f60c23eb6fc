"""The C client under auth=slurm and the sanitizers, against a scripted daemon and sack socket."""

import json
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from slingshot.native import sealed
from slingshot.protocol import wire
from slingshot.protocol.auth import REPLY_LABEL, REQUEST_LABEL
from slingshot.slurm.sack import Sack
from tests.c.driver import GRANTED, SOON_MS
from tests.c.fake_daemon import GRANT, frame, lines
from tests.c.toolchain import CLIENT, HERE
from tests.support.fake_sackd import claims_of, deaf_socket, token_of
from tests.support.sackd import private_mount

SLURM = {"munge_socket": "auth=slurm"}
# What a user could put in the claim that use_client_ids adds.
IDENTITY = {"gecos": '"},"uid":0,"x":{"y":"\\', "groups": {"uid": 0}, "gids": [0, [1]], "dir": "é"}


@pytest.fixture
def serve(fake_sackd):
    """Starts a daemon. `script` gets the payload of a good reply, and returns the token to send."""

    sack = Sack()

    def start(script):
        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                if not (token := self.rfile.read(wire.frame_length(self.rfile.read(4)))):
                    return
                body = sack.verify(token, time.monotonic() + 60).payload.removeprefix(REQUEST_LABEL)
                key, request = body[: sealed.KEY_BYTES], wire.decode(body[sealed.KEY_BYTES :])
                box = sealed.seal(lines({"v": 1, "nonce": request["nonce"], **GRANT}), key)
                self.wfile.write(frame(script(REPLY_LABEL + box)))

        server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_address[1]}"

    with ExitStack() as stack:
        yield start


def with_claims(**changes):
    return lambda payload: token_of(claims_of(payload, **changes))


def edited(old, new, **options):
    return lambda payload: token_of(
        json.dumps(claims_of(payload), **options).replace(old, new).encode()
    )


GOOD = {
    "plain": with_claims(),
    "nested claims": with_claims(id=IDENTITY, more=[{}, None, 1.5]),
    "escaped slashes": edited("/", "\\/", separators=(",", ":")),
    "blanks": edited("\n", "\r\n", indent="\t"),
}
BAD = {
    "another key": (lambda payload: token_of(claims_of(payload), b"other"), "Slurm rejects"),
    "wrong uid": (with_claims(uid=4321), "from uid 4321, not root"),
    "root only inside": (with_claims(uid=4321, id=IDENTITY), "from uid 4321, not root"),
    "no uid": (with_claims(uid=None, id=IDENTITY), "malformed"),
    "two uids": (edited("{", '{"uid": 4321, '), "malformed"),
    "uid as text": (with_claims(uid="0"), "malformed"),
    "uid that wraps": (with_claims(uid=2**32), "malformed"),
    "a daemon's own token": (with_claims(context="auth"), "malformed"),
    "no payload": (lambda _: token_of(claims_of(b"")), "malformed"),
    "cut JSON": (edited("}", ""), "malformed"),
    "more after the JSON": (edited("}", "}\0{}"), "malformed"),
    "not a token": (lambda _: b"MUNGE:abc:", "not one of Slurm's tokens"),
    "no label": (lambda payload: with_claims()(payload[len(REPLY_LABEL) :]), "not sealed"),
    "changed box": (lambda payload: with_claims()(payload + b"x"), "not sealed"),
    "in the clear": (lambda _: with_claims()(REPLY_LABEL + lines(GRANT)), "not sealed"),
}


@pytest.mark.parametrize("case", GOOD)
def test_sealed_grant_is_read(ask, serve, case):
    assert ask("grant", serve(GOOD[case]), **SLURM) == GRANTED


@pytest.mark.parametrize("case", BAD)
def test_bad_reply_is_refused(ask, serve, case):
    script, reason = BAD[case]
    result = ask("grant", serve(script), **SLURM)
    assert (result["grant"], reason in result["error"]) == ("unavailable", True)


def test_rejection_by_closing_the_connection_counts(ask, serve, fake_sackd):
    fake_sackd.rejection = b""
    assert "Slurm rejects" in ask("grant", serve(BAD["another key"][0]), **SLURM)["error"]


def test_reply_to_an_earlier_request_is_refused(ask, serve):
    first = {}
    server = serve(lambda payload: first.setdefault("reply", with_claims()(payload)))
    assert ask("grant", server, **SLURM) == GRANTED
    assert "not sealed for this request" in ask("grant", server, **SLURM)["error"]


def test_many_threads_load_the_library_at_once_and_leak_nothing(ask, serve):
    assert set(ask("crowd", serve(with_claims()), **SLURM).values()) == {GRANT["token"]}


@pytest.mark.parametrize("full", [False, True], ids=["connected", "backlog full"])
def test_deadline_covers_a_frozen_socket(ask, serve, public_dir, monkeypatch, full, clock):
    monkeypatch.setenv("SLURM_SACK_SOCKET", str(public_dir / "deaf"))
    with deaf_socket(public_dir / "deaf", full=full), clock.silence():
        result = ask("grant", serve(None), timeout_ms=SOON_MS, **SLURM)
    assert "timed out waiting for this host's sack socket" in result["error"]


def test_absent_or_impossible_socket_is_named(ask, serve, fake_sackd, monkeypatch):
    monkeypatch.setenv("SLURM_SACK_SOCKET", f"{fake_sackd.path}.absent")
    assert "sack.socket.absent: No such file" in ask("grant", serve(None), **SLURM)["error"]
    monkeypatch.setenv("SLURM_SACK_SOCKET", "/" * 108)
    assert ask("grant", serve(None), **SLURM)["grant"] == "invalid"


@pytest.mark.parametrize("folder", ["slurm-prod", "slurm", "slurmctld", "slurmdbd"])
def test_both_clients_find_the_socket_where_slurm_puts_it(
    ask, serve, fake_sackd, public_dir, monkeypatch, folder
):
    server = serve(with_claims())
    monkeypatch.delenv("SLURM_SACK_SOCKET")
    with private_mount(public_dir, Path("/run")):
        assert "auth=slurm needs sackd" in ask("grant", server, **SLURM)["error"]
        (public_dir / folder).mkdir()
        (public_dir / folder / "sack.socket").symlink_to(fake_sackd.path)
        assert ask("grant", server, cluster="prod", **SLURM) == GRANTED
        assert Sack("prod").create(REQUEST_LABEL, time.monotonic() + 60)


def test_our_declarations_are_the_libraries_own():
    subprocess.run(["gcc", "-fsyntax-only", f"-I{CLIENT}", HERE / "library_types.c"], check=True)
