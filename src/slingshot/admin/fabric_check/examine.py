"""Takes scratch records through a job's life, and judges each assumption on the way."""

import os
from collections.abc import Callable

from slingshot.admin import task_url
from slingshot.admin.fabric_check.assumptions import ASSUMPTIONS, NEVER_TESTED
from slingshot.admin.fabric_check.scratch import QUOTA, Scratch, new_name
from slingshot.admin.fabric_check.wire import Away, Wire, soon
from slingshot.admin.findings import (
    Finding,
    Status,
    Unavailable,
    failed,
    failure,
    run_check,
    skipped,
)
from slingshot.config import Config
from slingshot.core.outage import NAME_REFUSED
from slingshot.errors import FabricError, FmFault, SlingshotError
from slingshot.model import MAX_ID, Record


class _Broken(SlingshotError):
    """The assumption under test is wrong."""


def _quirk_for(check: str, error: SlingshotError) -> str | None:
    """None unless the simulator can fail in the same way."""
    quirk, status = ASSUMPTIONS[check].quirk, ASSUMPTIONS[check].status
    if not isinstance(error, FabricError):
        return None if status else quirk
    if check == "release":
        quirk, status = "patch-noop-400", 400
    if error.fault is FmFault.BAD_REPLY:
        return quirk if check == "listing" else None
    seen = 400 if error.status in NAME_REFUSED else error.status
    return quirk if status and seen == status else None


class Examination:
    """Each test returns what it saw, if its assumption held."""

    def __init__(self, config: Config, *, quotes: bool) -> None:
        """`quotes` says whether results may repeat the fabric manager's own words."""
        self._config, self._wire = config, Wire(config, quotes)
        self._fabric, self.quirks = self._wire.fabric, self._wire.quirks
        self.scratch = Scratch(self._wire, config.fm_timeout)
        self.results: dict[str, Finding] = {}
        self.stopped_by: Away | None = None
        self._name = new_name()
        self._listed: list[str] | FabricError = []
        self._posted: Record | FabricError = Record(self._name, 0, "")  # the first POST's reply
        self._record: Record | None = None  # as last read
        self._released: str | None = None  # the token in the reply to a release
        self._tokens: list[str] = []  # one for each record

    def run(self, show: Callable[[int, int, str], None]) -> None:
        """If this is interrupted, call `scratch.clean_up`."""
        self._show = show
        try:
            self._test_all()
            rest = "an assumption that it builds on did not hold"
        except Away as error:
            self.stopped_by, rest = error, "the check had to stop"
        self.scratch.clean_up()
        if self.results["login"].status is not Status.OK:
            self.quirks.clear()  # whatever answered, it may not be the fabric manager
        for check in ASSUMPTIONS:
            untested = skipped(NEVER_TESTED.get(check, rest)).of(check)
            self.results[check] = self.results.pop(check, untested)

    @property
    def exit_status(self) -> int:
        if any(ASSUMPTIONS[check].relied_on for check in failed(self.results.values())):
            return 1
        return os.EX_TEMPFAIL if self.stopped_by or self.scratch.left else 0

    def _test_all(self) -> None:
        test, scratch = self._test, self.scratch
        if not test("login", self._login) and not self._listed:
            return
        # Without these we could not be sure of removing what we make.
        if not (test("listing", self._listing) and test("missing", self._missing)):
            return
        test("tasks.url", self._tasks_url)
        test("outage_probe", self._outage_probe)
        if scratch.left and not test("delete", self._remove_all):
            return  # or each run would leave one more
        if not test("create", self._create):
            return
        test("create.token", self._create_token)
        test("listing.new", self._listing_new)
        if is_readable := test("read", self._read):
            test("limit.shown", self._limit_shown)
            test("limit.kept", self._limit_kept)
            test("duplicate", self._duplicate)
            if test("release", self._release):
                test("release.reply", self._release_reply)
                test("release.run", self._release_run)
        if not test("delete", self._remove_all):
            return
        test("listing.deleted", self._listing_deleted)
        test("delete.twice", self._delete_twice)
        test("release.missing", self._release_missing)
        test("name.reuse", lambda: self._make_another(self._name))
        test("name.requeue", lambda: self._make_another(f"{self._name}-r1"))
        if is_readable:
            test("token.new", self._token_new)

    def _test(self, check: str, test: Callable[[], str]) -> bool:
        self._show(len(self.results), len(ASSUMPTIONS) - len(NEVER_TESTED), check)
        try:
            (self.results[check],) = run_check(test, check)
        except (_Broken, FabricError) as error:
            self.results[check] = failure(str(error)).of(check)
            if quirk := _quirk_for(check, error):
                self.quirks.add(quirk)
        except Away as error:
            self.results[check] = skipped(str(error)).of(check)
            raise
        return self.results[check].status is Status.OK

    def _login(self) -> str:
        try:
            self._listed = self._wire.ask(self._fabric.names)
        except FabricError as error:
            if error.fault not in (FmFault.HTTP, FmFault.BAD_REPLY):
                raise
            self._listed = error
            if error.status or not self._wire.is_json:
                raise Unavailable(error) from None  # this may not be the fabric manager at all
        return f"with fm_auth={self._config.fm_auth}"

    def _listing(self) -> str:
        if isinstance(self._listed, FabricError):
            raise self._listed
        self.scratch.take_over(self._listed)
        return f"{len(self._listed)} record(s)"

    def _missing(self) -> str:
        if self.scratch.get(self._name):
            raise _Broken(f"a name that was never made got {self._answer()}")
        return self._answer()

    def _tasks_url(self) -> str:
        try:
            status = task_url.call_as_task(self._config, self._config.fm_timeout)
        except SlingshotError as error:
            remedy = "check fm_url, unless only the nodes can reach it: `verify` tries from there"
            raise Unavailable(f"{error.problem}; {remedy}") from None
        seen = f"it answers HTTP {status}"
        if task_url.is_error(status):
            raise _Broken(seen, remedy=task_url.CHECK_SERVER)
        if task_url.is_astray(status):
            raise Unavailable(f"{seen}, {task_url.DOUBT}; {task_url.CHECK_PATH}")
        return f"{seen} to a GET with no token"

    def _outage_probe(self) -> str:
        try:
            self.scratch.get(f"{self._name}-{MAX_ID}")
        except FabricError as error:
            if error.status not in NAME_REFUSED:
                raise
            self.quirks.add("high-id-400")
        return self._answer()

    def _create(self) -> str:
        try:
            self._posted = self._post(self._name)
        except FabricError as error:
            if error.status not in NAME_REFUSED:
                raise
            if not self._wire.ask(self._fabric.names):
                raise _Broken(f"{error.problem}, though no record fills its pool") from None
            remedy = "its pool is full, or it does not take this request: ask its administrator"
            raise Away(error.problem, remedy=remedy) from None
        return f"{self._name}, with mcastLimit {QUOTA}"

    def _post(self, name: str) -> Record | FabricError:
        """Returns the POST's failure if the record was made all the same, as a daemon finds out."""
        try:
            return self.scratch.post(name)
        except FabricError as error:
            if self.scratch.get(name):
                return error
            if error.fault is FmFault.POOL_FULL:
                self.quirks.add("no-room")
                raise Away(error.problem, remedy="try again when an address is free") from None
            raise

    def _create_token(self) -> str:
        if isinstance(self._posted, FabricError):
            if self._posted.fault is FmFault.CONFLICT:
                raise Unavailable("the reply was lost")
            raise self._posted
        if not self._posted.token:
            raise _Broken("it has no usable sessionToken")
        return "it has"

    def _listing_new(self) -> str:
        if not self._is_listed():
            raise _Broken("the next listing lacked it")
        return "the next listing had it"

    def _read(self) -> str:
        posted = self._posted.token if isinstance(self._posted, Record) else ""
        for _ in range(2):
            record = self._record = self.scratch.get(self._name)
            if not record or not record.token:
                raise _Broken("it has no usable sessionToken" if record else "it got HTTP 404")
            if record.token != (posted := posted or record.token):
                raise _Broken("it shows another token than before")
        self._tokens.append(posted)
        return "two reads showed it"

    def _limit_shown(self) -> str:
        if not (self._record and self._record.limit):
            raise _Broken("it shows none that is a whole number above 0")
        return f"it shows {self._record.limit}"

    def _limit_kept(self) -> str:
        for record in self._posted, self._record:
            if isinstance(record, Record) and record.limit not in (0, QUOTA):
                raise _Broken(f"we sent {QUOTA}, and it shows {record.limit}")
        if not (self._record and self._record.limit):
            raise Unavailable("a read does not show it")
        return f"we sent {QUOTA}, and it shows that"

    def _duplicate(self) -> str:
        before, token = self._present(), ""
        try:
            token, answer = self.scratch.post(self._name).token, self._answer()
            if token in ("", before.token):
                self.quirks.add("duplicate-200")
        except FabricError as error:  # after any refusal, a daemon reads the record
            answer = f"HTTP {error.status}" if error.status else "no record in its reply"
        self._require_unchanged(before, answer)
        if token not in ("", before.token):
            raise _Broken(f"{answer}, with another token")
        return answer

    def _release(self) -> str:
        before = self._present()
        self._released, answer = self.scratch.release(self._name, "0"), self._answer()
        if self._wire.status == 304:
            self.quirks.add("patch-noop-304")
        self._require_unchanged(before, answer)
        return answer

    def _release_reply(self) -> str:
        if self._released is None:
            raise _Broken("HTTP 404, as if the record were gone")
        if self._released not in ("", self._present().token):
            raise _Broken("it shows another token")
        return "it shows the token" if self._released else "it shows no token"

    def _release_run(self) -> str:
        before = self._present()
        self.scratch.release(self._name, "run-0123456789abcdef")
        self._require_unchanged(before, answer := self._answer())
        return answer

    def _remove_all(self) -> str:
        for name in list(self.scratch.left):
            if not self.scratch.remove(name):
                raise self.scratch.refusal or _Broken(self.scratch.left[name])
        return "it then reads as missing"

    def _listing_deleted(self) -> str:
        if not soon(lambda: not self._is_listed()):
            raise _Broken("it is still listed")
        return "it is no longer listed"

    def _delete_twice(self) -> str:
        self.scratch.delete(self._name)
        if self._wire.status != 404:
            self.quirks.add("delete-missing-200")
        return self._answer()

    def _release_missing(self) -> str:
        self.scratch.release(self._name, "0")
        answer = self._answer()
        if self.scratch.get(self._name):
            raise _Broken(f"{answer}, and the record exists again")
        return answer

    def _make_another(self, name: str) -> str:
        self._make_way()
        try:
            self._post(name)
        except FabricError as error:
            if error.status in NAME_REFUSED:  # which may also mean that the pool has filled up
                self._make_way()
                try:
                    self._post(new_name())
                except FabricError:
                    raise Away(error.problem, remedy="the pool may be full: try again") from None
            raise
        if not (record := self.scratch.get(name)):
            raise _Broken("its POST was accepted, but it reads as missing")
        self._tokens.append(record.token)
        return "it was made, and can be read"

    def _make_way(self) -> None:
        """There is never more than one scratch record."""
        try:
            self._remove_all()
        except (_Broken, FabricError) as error:
            raise Away(f"the last record is in the way: {error}") from None

    def _token_new(self) -> str:
        if len(self._tokens) < 2:
            raise Unavailable("only one record could be made")
        if len(set(self._tokens)) < len(self._tokens):
            raise _Broken("a new record has the token of a deleted one")
        return f"{len(self._tokens)} records had a token each"

    def _present(self) -> Record:
        if not self._record:
            raise Unavailable("the record has vanished")
        return self._record

    def _require_unchanged(self, before: Record, answer: str) -> None:
        after = self._record = self.scratch.get(self._name)
        if not after or (after.token, after.limit) != (before.token, before.limit):
            change = "has another token or mcastLimit" if after else "is gone"
            raise _Broken(f"{answer}, and the record then {change}")

    def _is_listed(self) -> bool:
        return self._name in self._wire.ask(self._fabric.names)

    def _answer(self) -> str:
        return f"HTTP {self._wire.status}"
