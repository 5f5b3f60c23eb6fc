"""admin_comment=yes, as users see it in scontrol and sacct."""

import json

import pytest

from slingshot.sandbox.processes import find_program
from tests.support.site import HOLD, write_script
from tests.support.users import USER
from tests.support.waiting import wait_for


def comment(site, job):
    listing = site.run("squeue", "-h", "-t", "all", "-O", "JobID:|,admin_comment:|").stdout
    rows = dict(row.split("|")[:2] for row in listing.splitlines())
    return rows[str(job)].replace("(null)", "")


def granted(job):
    return f"[hwcoll: granted 4 address(es) as prod-{job}]"


@pytest.mark.slurm
def test_the_outcome_follows_the_sites_own_text_and_is_kept_up_to_date(site):
    site.start_sim(pool=4).plant("alps-1")
    site.start_daemon(admin_comment="yes")
    job, own = site.allocate(user=USER), """Ticket=7 {"it's": "Ours"}"""
    site.run("scontrol", "update", f"JobId={job}", f"AdminComment={own}")

    site.step(job, user=USER)
    refused = f"{own} [hwcoll: refused, pool_full: no multicast addresses are free"
    wait_for(lambda: comment(site, job).startswith(refused), "the refusal")
    site.sim.forget("alps-1")
    site.step(job, user=USER)
    wait_for(lambda: comment(site, job) == f"{own} {granted(job)}", "the grant")
    assert granted(job) in site.run("scontrol", "show", "job", job, user=USER).stdout


@pytest.mark.slurm
def test_an_array_element_and_a_heterogeneous_job_get_only_their_own(site):
    site.start_daemon(admin_comment="yes")
    # The last element has the array's own id, which scontrol would take for all of them.
    script = f'[ "$SLURM_ARRAY_TASK_ID" = 1 ] || srun --hwcoll=require true; {HOLD}'
    array = site.submit(script, "-N2", "--array=1-2", user=USER)
    mixed = site.submit(f"srun --het-group=0,1 true; {HOLD}", "-N1", ":", "-N1", user=USER)
    for job in array, mixed:
        wait_for(lambda job=job: comment(site, job) == granted(job), f"job {job}'s comment", 60)
    first = site.run("squeue", "-h", "-j", f"{array}_1", "-O", "JobID").stdout.strip()
    assert (comment(site, first), comment(site, mixed + 1)) == ("", "")


def test_a_registration_that_outlasts_its_step_is_no_grant_until_a_step_is_served(site, stretch):
    def counted():
        here = {"STATE_DIRECTORY": str(first.state_dir)}
        jobs = json.loads(site.admin("report", "--json", env=here).stdout)["jobs"]
        return jobs["granted"], jobs["refused"]

    gate, env = site.directory / "gate", site.cluster.env
    script = f'while [ -e {gate} ]; do sleep 0.02; done; exec {find_program("squeue")} "$@"'
    write_script(site.directory / "squeue", f"#!/bin/sh\n{script}\n")
    slow = {"env": env | {"PATH": f"{site.directory}:{env['PATH']}"}, "admin_comment": "yes"}
    first, second = site.start_daemon(**slow), site.start_daemon(**slow, cleanup_period=0.5)
    job = site.allocate(user=USER)
    site.cluster.plug(daemons=2, timeout_ms=1000 * stretch)
    gate.touch()
    site.step(job, user=USER)
    first.wait_for_log(f"refused step {job}.0")
    gate.unlink()
    site.cluster.plug(daemons=2)
    first.wait_for_log(f"registered prod-{job}")
    second.wait_for_sweeps()
    wait_for(lambda: "refused, too_slow" in comment(site, job), "the refusal", 60)
    assert counted() == (0, 1)

    site.step(job, user=USER)
    wait_for(lambda: comment(site, job) == granted(job), "the grant")
    assert counted() == (1, 0)


def test_it_is_off_by_default_and_a_stranger_leaves_no_mark(site):
    off, on = site.start_daemon(), site.start_daemon(admin_comment="yes", hwcoll_num_nodes=0)
    quiet, noted = site.allocate(user=USER), site.allocate()
    site.step(quiet, user=USER)
    off.wait_for_log(f"registered prod-{quiet}")
    # With grants switched off, the daemon refuses before it has asked Slurm whose job it is.
    on.client.ask("grant", job=quiet, step=0, nodes=2)
    on.client.ask("grant", job=noted, step=0, nodes=2)
    wait_for(lambda: "refused, disabled" in comment(site, noted), "the owner's refusal")
    assert comment(site, quiet) == ""


def test_sacct_shows_it_also_for_a_job_that_ended_before_slurmctld_could_be_told(accounting_site):
    site = accounting_site
    daemon = site.start_daemon(admin_comment="yes")
    long = site.allocate(user=USER)
    site.step(long, user=USER)
    wait_for(lambda: comment(site, long), "the comment")
    site.run("scancel", long)

    # With grants switched off, a refusal can be had after the job's end, which makes it sure to
    # come too late for slurmctld.
    late = site.start_daemon(admin_comment="yes", hwcoll_num_nodes=0)
    array = site.allocate("-N2", "--array=1-2")
    site.run("scontrol", "update", f"JobId={array}", "AdminComment=site")
    site.run("scancel", array)
    site.wait_for_state(f"{array}_2", "CANCELLED")
    late.client.ask("grant", job=array, step=0, nodes=2)

    def stored(job):
        return site.cluster.wait_for_accounting(job, "AdminComment")["AdminComment"]

    assert stored(long) == granted(long)
    wait_for(
        lambda: stored(f"{array}_2").startswith("site [hwcoll: refused, disabled"), "sacct", 60
    )
    assert stored(f"{array}_1") == "site"
    assert "AdminComment failed" not in daemon.log() + late.log()
