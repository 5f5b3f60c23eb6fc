"""The key `operators`, and how the daemon decides whom it names."""

import json
import pwd
import threading
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest

from slingshot.cli import operators as cli
from slingshot.cli.main import main
from slingshot.concurrency.runtime import Runtime
from slingshot.config import Address, Config
from slingshot.config.operators import is_named, unknown_names
from slingshot.config.reader import parse_config
from slingshot.daemon import operators
from slingshot.daemon.exchange import Deferred
from slingshot.errors import ConfigError, Refused, TryAgain
from slingshot.protocol.health import Answer
from tests.support.users import OTHER_USER, USER, uid_of
from tests.support.waiting import wait_for

ALICE, BOB = 1001, 1002


def parsed(value):
    return parse_config(f"operators={value}", Path("slingshot.conf")).operators


def test_the_names_keep_their_case_but_not_their_order():
    assert parsed("bob,@Desk,Alice,,bob,12,@34,") == ("12", "@34", "@Desk", "Alice", "bob")
    assert parsed('"al@corp.example, @desk@corp"') == ("@desk@corp", "al@corp.example")
    assert parsed("") == ()


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        *((value, "NAME,@GROUP") for value in ("@", "@@desk", "%desk", "a:b", "-1", "+@net")),
        *((value, "commas") for value in ('"al bo"', "al;bo", "al|bo")),
        ("*", "leave the key out to have no operators"),
        (",", "name at least one"),
        (",".join(f"user{n}" for n in range(500)), "in a group"),
    ],
)
def test_a_bad_value_is_named_with_its_remedy(value, remedy):
    with pytest.raises(ConfigError, match=rf"slingshot.conf:1: operators: bad value .*{remedy}"):
        parsed(value)


def test_users_and_groups_are_found_by_name_and_number():
    uid, gid = uid_of(USER), pwd.getpwnam(USER).pw_gid
    for name in USER, f"0{uid}", f"@{USER}", f"@{gid}":
        assert is_named(uid, ["no-such-user", "@no-such-group", name])
        assert not is_named(uid_of(OTHER_USER), [name])
    assert not is_named(uid, [USER.upper(), f"@{OTHER_USER}"])
    assert not is_named(3_999_999_999, ["@root", "@no-such-group"])
    assert unknown_names([USER, "@root", "7", "@7", "no-one", "@no-one"]) == ["no-one", "@no-one"]


def test_config_check_warns_of_names_that_do_not_exist(tmp_path, capsys):
    (file := tmp_path / "slingshot.conf").write_text("operators=root,no-one,@no-group,@0,77777\n")
    assert main(["config", "check", str(file)]) == 0
    assert "no user or group @no-group, no-one\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("uid", "told", "kind", "words"),
    [
        (0, {"sees_all": False}, ConfigError, "the real cause"),
        (ALICE, {"sees_all": False}, ConfigError, "the real cause"),  # the daemon's user
        (BOB, {"sees_all": True, "is_operator": False}, ConfigError, "the real cause"),
        (BOB, {"sweep": {}}, ConfigError, "the real cause"),  # as from release 0.2.0
        (BOB, {"version": "0.2.0"}, TryAgain, "operators=.*too old"),
        (BOB, {"sees_all": None}, TryAgain, "operators=.*user database"),
        (BOB, {"sees_all": False}, Refused, "operators=.*ask to be added"),
    ],
)
def test_only_an_administrator_hears_what_is_wrong_with_the_file(
    monkeypatch, uid, told, kind, words
):
    monkeypatch.setattr("os.geteuid", lambda: uid)
    monkeypatch.setattr(cli.options, "daemons", lambda _: SimpleNamespace(trusted={0, ALICE}))
    monkeypatch.setattr(cli, "ask_all", lambda *_: [Answer(Address("host", 1), told)])
    with pytest.raises(kind, match=words), cli.as_operator(None, ConfigError):
        raise ConfigError("the real cause")


class Desk(Runtime):
    """A daemon's `Operators`, with a clock, a user database and a patience that the test holds."""

    def __init__(self, monkeypatch):
        self.time, self.members, self.lookups = 0, {ALICE}, []
        self.database_answers, self.patience_ends = threading.Event(), threading.Event()
        self.database_answers.set()
        self.service = SimpleNamespace(is_admin=lambda uid: uid == 0)
        self.configure("@desk", "7")
        self.operators = operators.Operators(self.service, self)
        monkeypatch.setattr(operators, "is_named", self._is_named)

    def now(self):
        return self.time

    def wait(self, future, timeout=None):
        return wait_for(lambda: future.done() or self.patience_ends.is_set(), "the lookup")

    def _is_named(self, uid, names):
        self.lookups.append(uid)
        self.database_answers.wait()
        return "@desk" in names and uid in self.members

    def configure(self, *names):
        self.service.config = Config(operators=names)

    def ask(self, uid, read=lambda uid, request, sees_all: {"json": json.dumps(sees_all)}):
        return self.operators.serve(read, uid, {})

    def sees_all(self, uid):
        return json.loads(reply_of(self.ask(uid))["json"])


def reply_of(answer):
    if isinstance(answer, Deferred):
        answer.ready.result(30)
        return answer.reply()
    return answer


@pytest.fixture
def desk(monkeypatch):
    yield (desk := Desk(monkeypatch))
    desk.database_answers.set()


def test_each_user_is_looked_up_once_and_a_reload_counts_at_once(desk):
    assert [desk.sees_all(uid) for uid in (0, 7, ALICE, BOB) * 2] == [True, True, True, False] * 2
    assert desk.lookups == [ALICE, BOB]
    desk.configure("@other")
    assert (desk.sees_all(ALICE), desk.sees_all(7)) == (False, False)
    desk.configure()
    desk.lookups.clear()
    assert (desk.sees_all(ALICE), desk.lookups) == (False, [])


def test_leaving_the_group_counts_within_the_stated_time(desk):
    assert desk.sees_all(ALICE)
    desk.members.clear()
    desk.time += operators.TRUSTED_SECONDS
    assert desk.sees_all(ALICE) is False


def test_a_slow_database_interrupts_no_operator_until_its_word_is_too_old(desk):
    assert desk.sees_all(ALICE)
    desk.database_answers.clear()
    desk.time += operators.TRUSTED_SECONDS - 1
    assert desk.ask(ALICE) == {"json": "true"}
    wait_for(lambda: desk.lookups == [ALICE, ALICE], "the next lookup")
    desk.time += 1
    desk.patience_ends.set()
    assert desk.sees_all(ALICE) is None


def test_a_hung_database_costs_one_lookup_and_one_wait_for_each_user(desk):
    desk.database_answers.clear()
    waiting = [desk.ask(BOB) for _ in range(100)]
    assert desk.ask(0) == desk.ask(7) == {"json": "true"}
    assert not any(answer.ready.done() for answer in waiting)
    assert waiting.pop().reply()["code"] == "too_slow"
    desk.patience_ends.set()
    assert [reply_of(answer) for answer in waiting] == [{"json": "null"}] * 99
    assert desk.ask(BOB) == {"json": "null"}
    wait_for(lambda: desk.lookups, "the lookup")
    assert desk.lookups == [BOB]


def test_what_follows_the_lookup_may_wait_or_refuse(desk):
    desk.database_answers.clear()
    page = Future()
    deferred = desk.ask(ALICE, lambda *_: Deferred(page, lambda: 1, page.result))
    refused = desk.ask(BOB, lambda uid, request, sees_all: operators.require_operator(sees_all))
    desk.database_answers.set()
    with pytest.raises(Refused) as caught:
        reply_of(refused)
    assert caught.value.code == "not_admin"
    assert not deferred.ready.done()
    page.set_result({"page": "1"})
    assert reply_of(deferred) == {"page": "1"}
