"""Checks Slurm's side: that we see all jobs, and that the epilog reports their ends."""

import os
import re
from contextlib import suppress
from pathlib import Path

from slingshot.admin.doctor.authentication import real_socket
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.doctor.plugin import plugin_file
from slingshot.admin.epilog import notify_calls
from slingshot.admin.findings import Finding, Unavailable, from_error, info, ok, warning
from slingshot.errors import TryAgain
from slingshot.model import Auth
from slingshot.slurm.conf import SWITCH_TYPE
from slingshot.slurm.plugstack import NOTIFY, parse_arguments

_LOST = "so its hint may be lost and records wait for the next sweep"


def check_jobs(facts: Facts) -> Finding:
    url = facts.config.slurmrestd_url
    try:
        cluster = facts.cluster()
        facts.ask("Slurm", lambda: facts.slurm.jobs(()))
    except TryAgain as error:
        remedy = "check slurmrestd_url and slurmrestd" if url else "check with `scontrol ping`"
        return from_error(error, f"{remedy} that slurmctld is up and reachable")
    return ok(f"{url or 'squeue'} shows us all jobs of cluster {cluster.name}")


def check_epilog(facts: Facts) -> Finding:
    if facts.slurm_settings()["switchtype"] == SWITCH_TYPE:
        return ok(f"none is needed: {SWITCH_TYPE} reports each job's end")
    hints = notify_calls(facts.slurm_settings())
    if not hints:
        return info(
            f"found no {NOTIFY} in EpilogSlurmctld; without it a record waits for the next sweep",
            f"optional: to free addresses at once, {_name_it(facts)}, or call it from your epilog",
        )
    program, words = hints[0]
    if not os.path.exists(program):
        raise Unavailable(f"{program} is not on this host: check it on slurmctld's")
    differences = _differences_from_plugin(facts, words)
    if not words or (differences and Path(program).name == NOTIFY):
        return warning(
            f"as far as this host shows, {program} does not find the plugin's line, {_LOST}",
            "put the line in the controller's plugstack.conf; if slurm.conf is not in Slurm's "
            "default folder, name a copy of the sample slingshot-epilog, with SLURM_CONF= set",
        )
    if differences:
        return warning(
            f"{program} calls {NOTIFY} unlike the plugin's line, {_LOST}",
            f"in {program}, {' and '.join(differences)}, unless it is meant to differ; "
            f"or {_name_it(facts)}, which reads that line",
        )
    return ok(f"{program} tells the daemon of each job's end")


def _name_it(facts: Facts) -> str:
    path = Path("DIR", NOTIFY)
    with suppress(Unavailable):
        if os.path.exists(beside := plugin_file(facts).with_name(NOTIFY)):
            path = beside
    return f"set EpilogSlurmctld={path} in slurm.conf"


def _differences_from_plugin(facts: Facts, words: str) -> list[str]:
    """The changes that would make the hint go where srun's requests go."""
    try:
        wanted = facts.plugin_settings()
    except Unavailable:
        return []
    if "$" in words or "`" in words:
        return []  # only the shell knows the values
    written = dict(re.findall(r"\b(server|auth|munge_socket)=[\"']?([^\s\"';&|]*)", words))
    given = parse_arguments(map("=".join, written.items()))
    changes = []
    if set(given.server) != set(wanted.server):
        changes.append(f"set server={','.join(map(str, wanted.server))}")
    if given.auth is not wanted.auth:
        changes.append(f"set auth={wanted.auth}")
    socket = real_socket(wanted.munge_socket)
    if wanted.auth is Auth.MUNGE and real_socket(given.munge_socket) != socket:
        changes.append(f"set munge_socket={wanted.munge_socket or socket}")
    return changes or [str(problem.remedy) for problem in given.problems]
