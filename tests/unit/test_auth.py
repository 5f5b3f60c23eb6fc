"""auth=slurm in Python, against a stand-in for the sack socket."""

import os
import time
from pathlib import Path

import pytest

from slingshot.config import parse_config
from slingshot.errors import AuthError, ConfigError
from slingshot.model import Auth
from slingshot.protocol import replays
from slingshot.protocol.auth import REQUEST_LABEL, Authenticator, SlurmAuth
from slingshot.protocol.replays import Replays
from slingshot.slurm.sack import Claims, Sack
from tests.support.fake_sackd import claims_of, deaf_socket, token_of

REQUEST = REQUEST_LABEL + bytes(32) + b"v=1\n"


def soon():
    return time.monotonic() + 60


@pytest.fixture
def daemon(fake_sackd):
    return Authenticator([Auth.SLURM], None)


def test_only_the_request_that_it_answers_opens_a_reply(daemon):
    first, second = (SlurmAuth().sign(b"ask", soon()) for _ in range(2))
    caller = daemon.accept(first.credential)
    assert (caller.uid, caller.message) == (os.geteuid(), b"ask")
    reply = caller.sign_reply(b"secret")
    assert first.open_reply(reply) == (os.geteuid(), b"secret")
    with pytest.raises(AuthError, match="not sealed for this request"):
        second.open_reply(reply)
    with pytest.raises(AuthError, match="not a slingshot-reply"):
        first.open_reply(first.credential)
    with pytest.raises(AuthError, match="replayed"):
        daemon.accept(first.credential)


@pytest.mark.parametrize(
    ("token", "reason"),
    [
        (b"", "not one of Slurm's tokens"),
        (token_of(claims_of(REQUEST)) + b"\0.a.b", "not one of Slurm's tokens"),
        (token_of(claims_of(REQUEST), b"other key"), "Slurm rejects"),
        (token_of(claims_of(REQUEST, context="auth")), "not made for us"),
        (token_of(claims_of(REQUEST, uid=None, id={"uid": 0})), "not made for us"),
        (token_of(claims_of(REQUEST, uid="0")), "not made for us"),
        (token_of(claims_of(REQUEST) | {"payload": 7}), "not made for us"),
        (token_of(b"[1]"), "not made for us"),
        (token_of(b"\xff"), "not made for us"),
        (token_of(claims_of(b"\x02 the hash of one of Slurm's requests")), "not a slingshot"),
        (b"MUNGE:AwQF:", "it uses auth=munge, and the daemon auth=slurm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("rejection", [b"\xff" * 4, b""], ids=["24.11", "26.05"])
def test_bad_token_is_refused(daemon, fake_sackd, rejection, token, reason):
    fake_sackd.rejection = rejection
    with pytest.raises(AuthError, match=reason):
        daemon.accept(token)


def test_munge_daemon_names_the_setting_that_differs(tmp_path):
    with pytest.raises(AuthError, match="it uses auth=slurm, and the daemon auth=munge"):
        Authenticator([Auth.MUNGE], tmp_path / "absent").accept(token_of(claims_of(REQUEST)))


@pytest.mark.parametrize("payload", [REQUEST, REQUEST_LABEL + b"short"])
def test_nothing_is_sealed_for_a_zero_or_short_key(daemon, payload):
    caller = daemon.accept(token_of(claims_of(payload)))
    with pytest.raises(AuthError, match="no usable public key"):
        caller.sign_reply(b"secret")


@pytest.mark.parametrize("answer", [b"", bytes(4), b"\0\0\0\x09a.b.c", b"\xff\xff\xff\xffa.b.c"])
def test_broken_answer_is_no_token(fake_sackd, answer):
    fake_sackd.created = answer
    with pytest.raises(AuthError, match="gave no token"):
        Sack().create(REQUEST, soon())


@pytest.mark.parametrize("full", [False, True], ids=["connected", "backlog full"])
def test_deadline_covers_a_frozen_socket(public_dir, monkeypatch, full):
    monkeypatch.setenv("SLURM_SACK_SOCKET", str(public_dir / "deaf"))
    with deaf_socket(public_dir / "deaf", full=full), pytest.raises(AuthError, match="not answer"):
        Sack().create(REQUEST, time.monotonic() + 0.05)


def test_token_is_refused_at_every_moment_after_its_first_use():
    now = 100
    seen, claims = Replays(lambda: now), Claims(1, 160, b"a")
    seen.admit(claims)
    for now in 100, 160, 160.9, 161, 999:
        with pytest.raises(AuthError, match="replayed" if now < 161 else "expired"):
            seen.admit(claims)


def test_one_users_flood_is_bounded_passes_and_spares_the_others(monkeypatch):
    monkeypatch.setattr(replays, "MAX_TOKENS_PER_USER", 2)
    now = 100
    seen = Replays(lambda: now)
    for payload in b"a", b"b":
        seen.admit(Claims(1, 160, payload))
    with pytest.raises(AuthError, match="uid 1 has sent 2 requests"):
        seen.admit(Claims(1, 160, b"c"))
    seen.admit(Claims(2, 160, b"a"))
    now = 161
    seen.admit(Claims(1, 220, b"c"))


def test_the_key_takes_one_method_or_both():
    def read(value):
        return parse_config(f"auth={value}", Path("slingshot.conf")).auth

    assert read("Slurm") == read("slurm,slurm") == (Auth.SLURM,)
    assert read("slurm,munge") == read('"slurm, munge"') == (Auth.SLURM, Auth.MUNGE)
    for value in "both", "auth/slurm", "munge,":
        with pytest.raises(ConfigError, match="munge,slurm to accept both"):
            read(value)
