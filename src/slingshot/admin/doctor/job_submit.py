"""Checks job_submit.lua by what it says to jobs that `sbatch --test-only` pretends to submit."""

import re
import subprocess
from typing import NamedTuple

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Unavailable, failure, ok, warning
from slingshot.config import Config
from slingshot.model import LICENCE
from slingshot.slurm.run import start_slurm
from slingshot.text import printable

# Above every cap, so that the script objects to any job that it would give a licence.
_OPTIONS = "--test-only", "--hwcoll=require", "--hwcoll-addrs=4000000", "--time=1", "--wrap=true"
_ANY_SIZE = 1_000_000
_UNLICENSED = "take no licence, so they do not queue for addresses and may fail"
_INSTALL = "put our job_submit.lua beside slurm.conf or chain it to yours"
_UNHEARD = (
    "; if it is chained, see that your script does not exempt this user or replace our functions, "
    "and look for a Lua error in slurmctld's log"
)
_ALIGN = "let the shipped script read this slingshot.conf, and give it no values of its own"


class Reply(NamedTuple):
    ours: str  # what our script said, if anything
    rejection: str  # all that sbatch said, if it failed


def check_job_submit(facts: Facts) -> Finding:
    has_lua = "lua" in facts.slurm_settings()["jobsubmitplugins"]
    if facts.config.why_disabled:
        raise Unavailable("nothing is granted")
    facts.require_slurm()
    if facts.ask("Slurm", facts.slurm.licences):
        return _judge(facts.config) if has_lua else _absent("JobSubmitPlugins lacks lua")
    if has_lua and (reply := _submit(facts.config.hwcoll_num_nodes)).ours and reply.rejection:
        detail = "job_submit.lua adds a licence that Slurm lacks, so `require` jobs are rejected"
        return failure(detail, f"add Licenses={LICENCE}:N to slurm.conf, or drop the script")
    return ok(f"none is needed: Slurm has no {LICENCE} licences")


def _judge(config: Config) -> Finding:
    least = config.hwcoll_num_nodes
    reply = _submit(least)
    said = reply.ours or _submit(_ANY_SIZE).ours
    if "job_submit.lua cannot read" in said:
        detail, _, remedy = said.partition("; ask your administrator to ")
        remedy = remedy.partition(" --hwcoll-addrs=")[0] or "run `slingshot-admin config check`"
        return warning(detail, f"on the controller, {remedy}")
    if "(hwcoll_num_nodes=0)" in said:
        return _wrong_threshold(least, "0, which is off", too_high=True)
    if told := re.search(r"\(hwcoll_num_nodes=(\d+), hwcoll_addrs_per_job=(\d+)\)", said):
        cap = re.search(r"may have so many; ask for at most (\d+)", said)
        return _compare(config, int(told[1]), int(told[2]), int(cap[1]) if cap else None)
    if reply.ours and least > 1 and _submit(least - 1).ours:
        return _wrong_threshold(least, "lower", too_high=False)
    if reply.ours:
        return ok(f"it gives licences from {least} nodes up, and does not tell its quota")
    if "Lua function execution failed" in reply.rejection:  # older releases only log that
        detail = f"a Lua error in job_submit.lua rejects jobs: {reply.rejection}"
        return failure(detail, "mend the script")
    if reply.rejection:
        # By the site's own script, perhaps, before ours could run.
        raise Unavailable(f"could not be tested, as the test job is rejected: {reply.rejection}")
    if said:
        return _wrong_threshold(least, "higher", too_high=True)
    return _absent("no job_submit.lua of ours acts on a test job", _UNHEARD)


def _compare(config: Config, threshold: int, quota: int, cap: int | None) -> Finding:
    least, usual = config.hwcoll_num_nodes, config.hwcoll_addrs_per_job
    if threshold != least:
        return _wrong_threshold(least, str(threshold), too_high=threshold > least)
    if quota != usual:
        detail = f"job_submit.lua counts {quota} addresses to a licence, but hwcoll_addrs_per_job"
        effect = "jobs with --hwcoll-addrs take too few licences, or too many"
        return warning(f"{detail}={usual}, so {effect}", _ALIGN)
    caps = config.hwcoll_max_addrs_per_job or usual, *(rule.max_addrs for rule in config.rules)
    if cap is not None and cap != (highest := max(caps)):
        detail = f"the highest cap is {highest}, but job_submit.lua's is {cap}"
        detail += ": `require` jobs with --hwcoll-addrs in between"
        if cap < highest:
            return failure(f"{detail} are rejected", _ALIGN)
        return warning(f"{detail} wait for licences, and then fail", _ALIGN)
    return ok(f"it gives a licence for every {quota} addresses, from {least} nodes up")


def _wrong_threshold(least: int, theirs: str, *, too_high: bool) -> Finding:
    effect = _UNLICENSED if too_high else "wait for licences that they cannot use"
    detail = f"hwcoll_num_nodes={least}, but job_submit.lua's threshold is {theirs}"
    return warning(f"{detail}: `require` jobs in between {effect}", _ALIGN)


def _absent(cause: str, more: str = "") -> Finding:
    detail = f"Slurm has {LICENCE} licences, but {cause}: `require` jobs {_UNLICENSED}"
    return warning(detail, f"{_INSTALL}, and set JobSubmitPlugins=lua{more}")


def _submit(nodes: int) -> Reply:
    """The script goes by the most nodes that a job may get, and Slurm's limits by the fewest."""
    argv = "sbatch", "--job-name=slingshot-doctor", f"--nodes=1-{nodes}", *_OPTIONS
    with start_slurm(argv, acts=True, stderr=subprocess.STDOUT) as sbatch:
        output = sbatch.communicate()[0].decode(errors="replace")
    if re.search(r"unrecognized option.*--hwcoll", output):
        raise Unavailable("could not be tested, as sbatch on this host does not load the plugin")
    ours = " ".join(re.findall(r"slingshot: (.*)", output))
    return Reply(printable(ours, 900), printable(output) if sbatch.returncode else "")
