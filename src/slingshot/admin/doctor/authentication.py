"""Checks that what proves a caller's uid works here, and that all the settings agree on it."""

import os
from contextlib import suppress
from pathlib import Path

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Unavailable, failure, info, ok, warning
from slingshot.errors import SlingshotError
from slingshot.model import Auth
from slingshot.slurm.conf import USUAL_SOCKETS


def check_munge(facts: Facts) -> Finding:
    if Auth.MUNGE not in facts.config.auth:
        raise Unavailable("auth=slurm does without MUNGE")
    try:
        facts.try_auth(Auth.MUNGE)
    except SlingshotError as error:
        remedy = "start munged, or name its socket in munge_socket"
        return failure(str(error), _follow_slurm(facts, Auth.MUNGE) or remedy)
    sockets = {"slingshot.conf": real_socket(facts.config.munge_socket)}
    with suppress(Unavailable):
        if (line := facts.plugin_settings()).auth is Auth.MUNGE:
            sockets["the plugin's line"] = real_socket(line.munge_socket)
    with suppress(Unavailable):
        if named := facts.slurm_settings().munge_socket:
            sockets["Slurm's AuthInfo"] = real_socket(named)
    if len(set(sockets.values())) > 1:
        places = ", ".join(f"{socket} by {place}" for place, socket in sockets.items())
        remedy = "name the same one in each munge_socket=, unless they are meant to differ"
        return warning(f"MUNGE's socket is {places}", remedy)
    return ok("munged makes and reads a credential")


def real_socket(setting: Path | str | None) -> str:
    return os.path.realpath(setting or USUAL_SOCKETS[0])


def check_auth(facts: Facts) -> Finding:
    accepted = facts.config.auth
    setting = f"auth={','.join(accepted)}"
    if Auth.SLURM in accepted:
        try:
            facts.try_auth(Auth.SLURM)
        except SlingshotError as error:
            remedy = "auth=slurm needs libsodium, and sackd, slurmd or slurmctld on this host"
            return failure(error.problem, _follow_slurm(facts, Auth.SLURM) or remedy)
    used = accepted[0]
    with suppress(Unavailable):
        used = facts.plugin_settings().auth
    if used not in accepted:
        detail = f"the plugin has auth={used}, which a daemon with {setting} refuses"
        return failure(detail, _set_everywhere(_of_slurm(facts) or accepted[0]))
    if change := _follow_slurm(facts, used):
        needed = "munged" if used is Auth.MUNGE else "a sack socket"
        detail = f"auth={used} needs {needed} wherever srun runs, though Slurm itself does not"
        return info(detail, change)
    tried = ", and Slurm signs and verifies a sealed reply" if Auth.SLURM in accepted else ""
    return ok(f"the daemon has {setting}{tried}")


def _of_slurm(facts: Facts) -> Auth | None:
    try:
        return facts.slurm_settings().auth
    except Unavailable:
        return None


def _follow_slurm(facts: Facts, ours: Auth) -> str | None:
    """The remedy, if Slurm itself uses the other method."""
    theirs = _of_slurm(facts)
    if theirs is None or theirs is ours:
        return None
    return f"as Slurm has AuthType=auth/{theirs}, {_set_everywhere(theirs)}"


def _set_everywhere(auth: Auth) -> str:
    return (
        f"set auth={auth} in slingshot.conf, on the plugin's line and in any epilog that gives it"
    )
