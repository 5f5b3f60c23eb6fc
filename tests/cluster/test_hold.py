"""The reservation slingshot-outage on real Slurm. A daemon that makes it runs in this process, on a
clock that the test moves."""

import json
import logging
import os
import re
from contextlib import suppress

import pytest

from slingshot.config import Address, load_config
from slingshot.core.context import Pause
from slingshot.core.service import Service
from slingshot.daemon.hold import DOWN_SECONDS, UP_SECONDS, Hold
from slingshot.errors import FabricError
from slingshot.sandbox.network import free_port
from slingshot.slurm import connect, reservation
from slingshot.slurm.reservation import OUTAGE, OUTAGE_SECONDS, PAUSE
from slingshot.slurm.run import Rejected
from tests.support.cluster import PluggedCluster, write_script
from tests.support.core import Clock
from tests.support.doctor import Report
from tests.support.waiting import wait_for

HELD = {OUTAGE: "hwcoll:2"}


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    home, conf = make_public_dir(), ["Licenses=hwcoll:2,cad:1"]
    with PluggedCluster(home, munged, plugin_dir, stepmgr=stepmgr, extra_conf=conf) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def slurm_is_the_sites(site, monkeypatch, caplog):
    for name in "PATH", "SLURM_CONF":
        monkeypatch.setenv(name, site.cluster.env[name])
    caplog.set_level(logging.INFO, "slingshot")
    yield
    for name in reserved(site):
        site.run("scontrol", "delete", f"ReservationName={name}")


def reserved(site):
    listing = site.run("scontrol", "-o", "show", "reservations").stdout
    return dict(re.findall(r"ReservationName=(\S+) .* Licenses=(\S+)", listing))


def reserve(name):
    reservation.reserve_licences(name, reservation.read_reservations())


def is_active_for_a_year(site):
    listing = site.run("scontrol", "-o", "show", "reservations").stdout
    return bool(re.search(r"Duration=36[45]-.* State=ACTIVE", listing))


def starts(site, *options):
    return not site.run("srun", "--immediate", "-t1", *options, "true", check=False).returncode


def doctor(site):
    result = site.admin("doctor", "--json")
    return Report(result.returncode, result.stdout)


class Holder:
    """A daemon's core and its hold, with a way of its own to a fabric manager."""

    def __init__(self, site, sim, servers=(), **settings):
        self.sim, self.clock = sim, Clock()
        config = load_config(site.config("holder.conf", **sim.settings(), **settings))
        self.slurm = connect(config)
        self.service = Service(config, self.clock, slurm=self.slurm)
        self.hold = Hold(self.service, self.slurm, lambda: servers, self.clock)
        self.slurm.licences()

    def after(self, seconds):
        self.clock.time += seconds
        with suppress(FabricError):
            self.service.outage.check().result()
        self.hold.tick()

    def lose_the_fabric_manager(self):
        self.sim.add_fault("status", status=503)
        self.after(0)
        self.after(OUTAGE_SECONDS)


@pytest.mark.slurm
def test_an_outage_holds_licensed_jobs_only_and_until_a_good_request(site, make_sim):
    running = site.allocate("-N1", "-Lhwcoll")
    first = Holder(site, sim := make_sim())
    sim.add_fault("status", status=503)
    first.after(0)
    first.after(OUTAGE_SECONDS - 1)
    assert reserved(site) == {}
    first.after(1)
    assert (reserved(site), is_active_for_a_year(site)) == (HELD, True)
    assert site.state(running) == "RUNNING"
    site.run("scancel", running)
    queued = site.submit("true", "-Lhwcoll")
    site.run("srun", "-Lcad", "true")

    restarted = Holder(site, sim)
    restarted.hold.tick()
    restarted.after(OUTAGE_SECONDS)
    assert (reserved(site), site.state(queued)) == (HELD, "PENDING")
    sim.clear_faults()
    restarted.after(1)
    assert reserved(site) == {}
    site.finish(queued)


def test_slurm_is_asked_seldom_and_not_at_all_without_licences(site, make_sim, session_rig):
    it, (env, calls) = Holder(site, make_sim()), session_rig.counting(os.environ, "scontrol")
    it.service.outage.check().result()
    os.environ["PATH"] = env["PATH"]  # the fixture restores it
    for _ in range(2 * UP_SECONDS):
        it.after(1)
    assert calls() == 2
    it.lose_the_fabric_manager()
    before = calls()
    for _ in range(2 * DOWN_SECONDS):
        it.after(1)
    assert calls() - before == 2 * 2
    it.slurm.known_licences = 0
    it.after(UP_SECONDS)
    assert calls() - before == 2 * 2


def test_nothing_is_held_while_another_daemon_serves(site, make_sim):
    other = site.start_daemon()
    it = Holder(site, make_sim(), [other.address])
    it.lose_the_fabric_manager()
    assert reserved(site) == {}
    other.kill()
    it.after(DOWN_SECONDS)
    assert reserved(site) == HELD
    other.start().wait_for_log(f"deleted {OUTAGE}")
    it.after(DOWN_SECONDS)
    assert reserved(site) == {}
    other.kill()
    it.after(DOWN_SECONDS)
    assert reserved(site) == HELD


def test_daemons_that_cannot_ask_each_other_do_not_take_turns(site, make_sim):
    it = Holder(site, make_sim(), [Address("127.0.0.1", free_port())])
    it.lose_the_fabric_manager()
    assert reserved(site) == HELD
    Holder(site, make_sim()).after(0)
    it.after(DOWN_SECONDS)
    assert reserved(site) == {}
    it.sim.clear_faults()
    it.after(1)
    it.lose_the_fabric_manager()
    assert reserved(site) == HELD


def test_a_daemon_leaves_a_pause_alone(site, make_sim):
    reserve(PAUSE)
    (it := Holder(site, make_sim())).lose_the_fabric_manager()
    it.sim.clear_faults()
    it.after(1)
    assert list(reserved(site)) == [PAUSE]
    reserve(OUTAGE)  # as the `pause` of 0.2.0 would leave it
    it.service.set_pause(Pause("why", 0, 0))
    it.after(UP_SECONDS)
    assert reserved(site) == HELD
    it.service.set_pause(None)
    it.after(0)
    assert reserved(site) == {}


def test_other_reservations_are_named_once_and_their_licences_held_later(site, make_sim, caplog):
    terms = "StartTime=now+1days", "Duration=60", "Users=root", "Flags=LICENSE_ONLY"
    site.run("scontrol", "create", "ReservationName=class", "Licenses=hwcoll", *terms)
    (it := Holder(site, make_sim())).lose_the_fabric_manager()
    it.after(DOWN_SECONDS)
    assert (reserved(site)[OUTAGE], caplog.text.count("reservations: class")) == ("hwcoll:1", 1)
    site.run("scontrol", "delete", "ReservationName=class")
    it.after(DOWN_SECONDS)
    assert reserved(site) == HELD


def test_a_daemon_that_slurm_turns_down_says_so_once(site, make_sim, public_dir, caplog):
    as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    script = f'#!/bin/sh\nPATH={os.environ["PATH"]}\nexec {as_nobody} scontrol "$@"\n'
    write_script(public_dir / "scontrol", script)
    os.environ["PATH"] = f"{public_dir}:{os.environ['PATH']}"  # the fixture restores it
    (it := Holder(site, make_sim())).lose_the_fabric_manager()
    it.after(DOWN_SECONDS)
    assert (reserved(site), caplog.text.count(f"{OUTAGE} failed: scontrol failed")) == ({}, 1)


@pytest.mark.slurm
def test_no_job_can_start_while_the_licences_change_hands(site, monkeypatch):
    site.run("srun", "-t1", "-Lhwcoll", "true")
    reserve(OUTAGE)
    change, started = reservation.change_slurm, []

    def change_and_try_a_job(*words):
        change(*words)
        started.append(starts(site, "-Lhwcoll"))

    monkeypatch.setattr(reservation, "change_slurm", change_and_try_a_job)
    for name in PAUSE, OUTAGE:
        reserve(name)
        assert (reserved(site), is_active_for_a_year(site)) == ({name: "hwcoll:2"}, True)
    assert set(started) == {False}


def test_a_change_of_hands_that_fails_leaves_the_hold_endless(site):
    reserve(OUTAGE)
    found = reservation.read_reservations()
    found.totals["hwcoll"] += 1
    with pytest.raises(Rejected):
        reservation.reserve_licences(PAUSE, found)
    assert (reserved(site), is_active_for_a_year(site)) == (HELD, True)


def test_pause_and_resume_in_an_outage(site):
    daemon = site.start_daemon(cleanup_period=3600)
    site.sim.add_fault("status", status=503, retry_after=600)
    reserve(OUTAGE)
    site.admin("pause", "--reason", "why", check=True)
    result = site.admin("resume")
    assert (result.returncode, "--force" in result.stderr, "503" in result.stderr) == (75, 1, 1)
    assert (daemon.status()["pause"]["reason"], reserved(site)) == ("why", {PAUSE: "hwcoll:2"})
    assert OUTAGE in site.admin("resume", "--force", check=True).stdout
    assert (daemon.status()["pause"], reserved(site)) == (None, HELD)
    site.sim.clear_faults()
    site.admin("resume", check=True)
    assert reserved(site) == {}
    site.run("srun", "-t1", "-N2", "-Lhwcoll", "--hwcoll=require", "true")


def test_cleanup_lifts_the_hold_of_a_dead_daemon_and_doctor_reports_it(site):
    site.start_sim().add_fault("status", status=503)
    reserve(OUTAGE)
    assert (site.admin("cleanup").returncode, reserved(site)) == (75, HELD)
    site.sim.clear_faults()
    report = doctor(site)
    assert (report.problems["daemon.hold"], OUTAGE in report.text("daemon.hold")) == ("warning", 1)
    dry_run = site.admin("cleanup", "--dry-run", check=True).stdout
    assert (f"would delete the reservation {OUTAGE}" in dry_run, reserved(site)) == (True, HELD)

    # A daemon that has been told to wait would fail the jobs, though cron's requests work.
    site.sim.add_fault("status", status=503, retry_after=600)
    daemon = site.start_daemon(ready=False)
    wait_for(lambda: daemon.status()["fm_error"], "the daemon to see the outage")
    site.sim.clear_faults()
    assert (site.admin("cleanup", check=True).stdout, reserved(site)) == ("", HELD)
    daemon.kill()
    result = site.admin("cleanup", "--json", check=True)
    assert (json.loads(result.stdout)["errors"], OUTAGE in result.stderr) == ([], True)
    assert reserved(site) == {}


def test_a_daemon_on_slurmrestd_says_that_it_cannot_hold_and_so_does_doctor(site):
    site.finish(site.submit("true"))  # Slurm 22.05 names its cluster only in a job
    (token := site.directory / "jwt").write_text(site.cluster.token("root"))
    try:
        url = site.cluster.start_restd()
        daemon = site.start_daemon(slurmrestd_url=url, slurmrestd_token_file=token)
        daemon.wait_for_log("cannot hold licensed jobs")
        assert "cannot hold licensed jobs" in doctor(site).text("daemon.hold")
    finally:
        site.cluster.stop_restd()
    assert daemon.log().count("cannot hold licensed jobs") == 1
