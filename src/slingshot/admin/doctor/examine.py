"""Runs every check, side by side, so that no fault hides another."""

from collections.abc import Callable
from functools import partial

from slingshot.admin.doctor import (
    authentication,
    cluster,
    daemons,
    files,
    job_submit,
    manager,
    occupancy,
    plugin,
    pool,
    rules,
    switch,
    trial,
)
from slingshot.admin.doctor.facts import Background, Facts, Options
from slingshot.admin.findings import (
    Finding,
    Outcome,
    Status,
    as_warning,
    failed,
    failure,
    run_check,
    skipped,
)
from slingshot.errors import SlingshotError

# Each function with the ids that it reports, in the order shown. Scripts rely on the ids.
CHECKS: dict[Callable[[Facts], Outcome], tuple[str, ...]] = {
    files.check_config: ("config",),
    files.check_enabled: ("config.enabled",),
    files.check_tls: ("config.tls",),
    files.check_task_ca: ("config.task_cacert",),
    files.check_secrets: ("secrets",),
    files.check_own_certificates: ("cert.client", "cert.ca"),
    manager.check_connection: ("cert.server", "fm.timing"),
    manager.check_api: ("fm.login", "fm.api", "fm.pool"),
    occupancy.check_namesake: ("fm.namesake",),
    manager.check_task_url: ("fm.task_url",),
    authentication.check_munge: ("munge",),
    authentication.check_auth: ("auth",),
    cluster.check_jobs: ("slurm.jobs",),
    trial.check_stock_plugin: ("slurm.stock_plugin",),
    cluster.check_epilog: ("slurm.epilog",),
    job_submit.check_job_submit: ("slurm.job_submit",),
    plugin.check_listed: ("plugin.listed",),
    plugin.check_optional: ("plugin.optional",),
    plugin.check_file: ("plugin.file",),
    plugin.check_release: ("plugin.release",),
    plugin.check_arguments: ("plugin.arguments",),
    plugin.check_agreement: ("plugin.agrees",),
    switch.check_switch: ("plugin.switch",),
    daemons.check_daemons: (
        "daemon.answers",
        "daemon.settings",
        "daemon.sweeps",
        "daemon.namesake",
        "daemon.history",
        "daemon.pause",
        "daemon.hold",
    ),
    rules.check_order: ("rules.order",),
    rules.check_names: ("rules.names",),
    pool.check_quota: ("pool.quota",),
    pool.check_sizing: ("pool.sizing",),
    pool.check_licences: ("pool.licences",),
}

# A check that fails along with one of its causes is shown only as information.
_CAUSES = {
    "fm.login": ("cert.client", "cert.ca"),
    "fm.api": ("cert.client", "cert.ca"),
    "fm.task_url": ("config.task_cacert", "fm.login", "fm.api"),
    "daemon.answers": ("auth",),
    "daemon.namesake": ("fm.namesake",),
    "daemon.sweeps": ("cert.client", "cert.ca", "fm.login", "fm.api", "slurm.jobs"),
}
# No check waits for more than three answers in a row, so one that takes longer hangs.
_TIMEOUTS_IN_ALL = 3


def examine(options: Options, progress: Callable[[int, int], None]) -> list[Finding]:
    facts = Facts(options)
    seconds = _TIMEOUTS_IN_ALL * options.timeout + 1
    running = [
        Background(partial(run_check, partial(check, facts), *ids), "this check", seconds)
        for check, ids in CHECKS.items()
    ]
    findings: list[Finding] = []
    for done, (ids, outcome) in enumerate(zip(CHECKS.values(), running, strict=True)):
        progress(done, len(running))
        try:
            findings += sorted(outcome.result(), key=lambda finding: ids.index(finding.check))
        except (SlingshotError, OSError) as error:
            # No other check explains this, so it is a failure and not a skipped check.
            remedy = "fix that and run doctor again, with a longer --timeout if need be"
            findings.append(failure(f"cannot check: {error}", remedy).of(ids[0]))
            findings += [skipped(f"needs {ids[0]}").of(check) for check in ids[1:]]
    if any(finding.check == "fm.api" and finding.status is Status.OK for finding in findings):
        # The FM's API answered, so a fault in a certificate stops nothing yet.
        findings = [as_warning(one) if one.check.startswith("cert.") else one for one in findings]
    causes = failed(findings)
    return [_blame_the_cause(finding, causes) for finding in findings]


def _blame_the_cause(finding: Finding, causes: set[str]) -> Finding:
    cause = next((check for check in _CAUSES.get(finding.check, ()) if check in causes), None)
    if not cause or finding.status not in (Status.FAILURE, Status.WARNING):
        return finding
    return finding._replace(status=Status.INFO, remedy=f"fix {cause} first")
