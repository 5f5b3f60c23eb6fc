"""What administrators do is logged and kept, with the person who did it."""

import signal

from slingshot.environment import acting_user
from tests.support.history import actions_of, runs_in
from tests.support.waiting import wait_for


def test_each_action_leaves_one_line_and_one_mark(site, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "alice")
    person = acting_user()  # a login comes before sudo's word
    assert person.endswith(" as root")
    site.cluster.plug(daemons=2)
    first, second = site.start_daemon(), site.start_daemon()
    here, elsewhere = {"STATE_DIRECTORY": str(first.state_dir)}, {}

    def admin(*command, folder=here):
        site.admin(*command, env={"SUDO_USER": "alice"} | folder, check=True)

    def release(name):
        return "release", person, f"deleted 1 record, 1 by force: {name}"

    near, far = site.allocate(), site.allocate()
    for job in near, far:
        site.step(job)
    admin("release", near, "--force", "--dry-run")
    admin("release", near, "--force")
    admin("release", near, "--force")
    admin("release", far, "--force", folder=elsewhere)
    admin("pause", "--reason", "new firmware")
    assert f" by {person}: new firmware" in site.admin("status").stdout
    admin("resume")
    expected = [
        release(f"prod-{near}"),
        release(f"prod-{far}"),
        ("pause", person, "new firmware"),
        ("resume", person, ""),
    ]
    for daemon in first, second:
        daemon.wait_for_log(f"resumed by {person}")
        assert daemon.log().count(f" by {person}") == 4
        wait_for(lambda daemon=daemon: actions_of(daemon) == expected, "the marks")
    users = {run.job: run.deleted_user for run in runs_in(first.state_dir / "history.db")}
    assert users == {near: person, far: person}

    settings = second.config.read_text()
    for more, outcome in ("nonsense\n", "reload refused"), ("history_days=0\n", "reloaded"):
        second.config.write_text(settings + more)
        second.process.send_signal(signal.SIGHUP)
        second.wait_for_log(outcome)
        wait_for(lambda: actions_of(second)[4:], "the refused reload's mark")
    kind, user, detail = actions_of(second)[4]
    assert (kind, user, detail.startswith("reload refused")) == ("reload", None, True)

    first.stop()
    for name in "odd", "odder":
        site.sim.plant(name)
    admin("--config", second.config, "release", "--record", "odd", "--force")
    second.wait_for_log(f"release by {person}: deleted 1 record, 1 by force: odd")
    second.stop()
    admin("release", "--record", "odder", "--force")
    assert actions_of(first)[4:] == [release("odder")]
