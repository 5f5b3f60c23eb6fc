"""The daemon's history, when its own code fails."""

from slingshot.daemon.history import History
from slingshot.history import store
from slingshot.history.marks import Period
from tests.support.core import OWNER, SECONDS, CoreSite
from tests.support.waiting import wait_for


def test_a_failing_write_is_reported_and_leaves_a_gap(make_sim, tmp_path, monkeypatch):
    def fail(_database, events, _cluster):
        if events:
            raise KeyError("a bug")

    site = CoreSite(make_sim())
    history = History(site.service, tmp_path)
    history.start()
    with monkeypatch.context() as patch:
        patch.setattr(store, "record", fail)
        site.grant(1)
        wait_for(lambda: history.health().error, "the failure")
        history.ask(1, OWNER, False).result(SECONDS)
        assert "KeyError('a bug')" in history.health().error
    site.grant(2)
    story = history.ask(2, OWNER, False, since=1).result(SECONDS)
    history.stop()
    site.close()
    assert (history.health().error, history.health().lost_events) == (None, 1)
    assert [mark.detail for mark in story.marks if mark.kind == Period.LOST] == [
        "the daemon met an error"
    ]
