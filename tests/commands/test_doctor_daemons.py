"""doctor where the fault is in a daemon, or in Slurm itself."""

import os

import pytest

from slingshot import __version__
from slingshot.protocol.health import is_overdue
from tests.support.daemon import Daemon
from tests.support.doctor import Report
from tests.support.patched import admin_with
from tests.support.site import reasons_in, tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def doctor(site, *arguments):
    result = site.admin("doctor", "--json", *arguments)
    assert result.stderr == ""
    return Report(result.returncode, result.stdout)


def test_one_daemon_down_is_a_warning_and_both_a_failure(site, stretch):
    site.cluster.plug(daemons=2)
    first, second = site.start_daemon(), site.start_daemon()
    second.stop()
    report = doctor(site)
    assert (report.status, report.problems) == (0, {"daemon.answers": "warning"})
    assert f"no answer from the daemon at {second.address}" in report.text("daemon.answers")
    first.freeze()
    report = doctor(site, f"--timeout={2 + stretch}")
    assert (report.status, report.problems["daemon.answers"]) == (1, "failure")
    assert {"daemon.settings", "daemon.sweeps"} <= report.ids("skipped")


def test_daemon_older_than_the_file_is_pointed_out(site):
    os.utime(site.start_daemon().config)
    report = doctor(site)
    assert (report.problems, report.ids("info")) == ({}, {"daemon.settings"})


def test_second_daemon_with_other_settings_is_named_with_the_keys(site):
    site.cluster.plug(daemons=2)
    first = site.start_daemon(RuleName="a Partition=main,hidden Addrs=1")
    second = site.start_daemon(
        RuleName="a Partition=main,hidden Addrs=2", pool_size=2000, fm_connections=3
    )
    report = doctor(site)
    assert report.problems == {"daemon.settings": "warning"}
    words = f"{second.address} runs with pool_size=2000 (%s has 4086), rules=1 rule with digest"
    assert words % "the file" in report.text("daemon.settings")
    assert f"{first.address} has the file's rules" in report.text("daemon.settings")
    assert "fm_connections" not in report.text("daemon.settings")
    site.config(pool_size="many")
    assert words % str(first.address) in doctor(site).text("daemon.settings")


def test_failing_sweeps_are_blamed_on_their_cause_if_we_share_it(site, tmp_path):
    (tmp_path / "passwd").write_text("wrong")
    (tmp_path / "passwd").chmod(0o600)
    daemon = site.start_daemon(ready=False, fm_authdir=tmp_path)
    wait_for(lambda: daemon.status()["sweep"]["error"], "a failed sweep")
    report = doctor(site)
    assert report.problems == {"fm.login": "failure"}
    assert "fix fm.login first" in report.text("daemon.sweeps")
    site.config()
    report = doctor(site)
    assert (report.status, report.problems) == (1, {"daemon.sweeps": "failure"})
    assert "HTTP 401" in report.text("daemon.sweeps")


def test_even_the_shortest_period_leaves_a_sweep_five_seconds():
    assert (is_overdue(4.9, period=0.1), is_overdue(5.1, period=0.1)) == (False, True)


def test_stuck_sweep_is_a_failure(site):
    site.start_sim().add_fault("hang", route="list", times=1)
    daemon = site.start_daemon(ready=False, cleanup_period=0.1, fm_timeout=600)
    wait_for(site.sim.requests, "the sweep to meet the fault")
    wait_for(lambda: (status := daemon.status())["now"] - status["started"] > 0.5, "it to age")
    admin = admin_with({"protocol.health._MIN_OVERDUE_SECONDS": 0.5})
    result = site.run(*admin, "--config", daemon.config, "doctor", "--json", check=False)
    report = Report(result.returncode, result.stdout)
    assert report.problems == {"daemon.sweeps": "failure"}
    assert "has finished no sweep" in report.text("daemon.sweeps")


def test_daemon_of_a_user_whom_the_plugin_does_not_trust(site, public_admin):
    cluster, config = site.cluster, site.config(fm_url=None)
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged, [public_admin], USER)
    site.daemons.append(daemon.start())
    report = doctor(site)
    assert report.ids("failure") == {"daemon.answers"}
    assert "daemon_user= in plugstack.conf" in report.text("daemon.answers")
    cluster.plug(daemon_user=USER)
    assert doctor(site).ids("failure") == set()


def test_controller_down_is_one_failure(site, stretch):
    site.start_daemon(cleanup_period=3600)
    site.cluster.stop_controller()
    report = doctor(site, f"--timeout={3 * stretch}")
    assert report.problems["slurm.jobs"] == "failure"
    assert {"slurm.stock_plugin", "pool.sizing", "pool.licences"} <= report.ids("skipped")
    assert "plugin.listed" in report.ids("ok")


def test_trial_too_many_licences_and_a_foreign_daemon(site, make_site):
    switch = (
        f"SwitchParameters=vnis=1025-2000,FM_URL={site.start_sim().task_url},hwcoll_num_nodes=4"
    )
    other = make_site(name="other", extra_conf=[switch, "Licenses=hwcoll:3"])
    daemon = other.start_daemon(hwcoll_addrs_per_job=130)
    result = other.run("srun", "-N2", other.show_env)
    assert tasks_in(result.stdout) == [{}, {}]
    assert reasons_in(result) == []
    assert "on trial beside Slurm's own plugin" in daemon.log()
    assert other.writes() == []

    other.cluster.plug(default="off")
    report = doctor(other)
    assert report.problems == {"slurm.job_submit": "warning"}
    assert "JobSubmitPlugins lacks lua" in report.text("slurm.job_submit")
    assert "steps of 4 nodes or more; our share is 408 of" in report.text("slurm.stock_plugin")
    assert "408 addresses serve 3 job(s)" in report.text("pool.quota")
    for settings, check, status, words in [
        ({"hwcoll_addrs_per_job": 200}, "pool.licences", "warning", "Licenses=hwcoll:2"),
        ({"hwcoll_addrs_per_job": 409}, "slurm.stock_plugin", "warning", "does not fit our share"),
        ({"hwcoll_num_nodes": 4}, "slurm.stock_plugin", "warning", "no job can try us"),
    ]:
        other.config(**settings)
        report = doctor(other)
        assert (report.problems[check], words in report.text(check)) == (status, True)
        assert {"pool.quota", "pool.sizing"}.isdisjoint(report.problems)

    other.config()
    plugin, old = (
        one / "spank_slingshot.so" for one in (other.cluster.plugin_dir, other.directory)
    )
    old.write_bytes(plugin.read_bytes().replace(f"={__version__}\0".encode(), b"=0.2.0\0"))
    other.cluster.set_plugstack(other.cluster.plugstack.read_text().replace(str(plugin), str(old)))
    report = doctor(other)
    assert (report.status, report.ids("failure")) == (1, {"slurm.stock_plugin"})
    assert "older than 0.3.0" in report.text("slurm.stock_plugin")

    report = doctor(site, f"--server={daemon.address}")
    assert report.problems == {"daemon.settings": "failure"}
    assert "serves cluster other, not prod" in report.text("daemon.settings")

    (token := other.directory / "jwt").write_text(other.cluster.token("root"))
    restd = {"slurmrestd_url": other.cluster.start_restd(), "slurmrestd_token_file": token}
    other.cluster.plug(daemons=2)
    blind = other.start_daemon(**restd)
    other.config(**restd)
    report = doctor(other)
    assert report.problems["slurm.stock_plugin"] == "failure"
    assert f"{blind.address} does not know that Slurm's own" in report.text("daemon.settings")
