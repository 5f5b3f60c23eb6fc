"""Runs every check, side by side, so that no fault hides another."""

from collections.abc import Callable, Iterator
from functools import partial

from slingshot.doctor import cluster, daemons, files, manager, plugin
from slingshot.doctor.background import Background
from slingshot.doctor.facts import Facts, Options, Unavailable
from slingshot.doctor.findings import Finding, Status, skipped
from slingshot.errors import SlingshotError

Check = Callable[[Facts], Iterator[Finding]]

# Each function with the ids that it reports, in the order shown. Scripts rely on the ids.
CHECKS: dict[Check, tuple[str, ...]] = {
    files.check_config: ("config",),
    files.check_enabled: ("config.enabled",),
    files.check_tls: ("config.tls",),
    files.check_secrets: ("secrets",),
    files.check_own_certificates: ("cert.client", "cert.ca"),
    manager.check_connection: ("cert.server", "fm.timing"),
    manager.check_api: ("fm.login", "fm.api"),
    manager.check_task_url: ("fm.task_url",),
    daemons.check_munge: ("munge",),
    cluster.check_jobs: ("slurm.jobs",),
    cluster.check_stock_plugin: ("slurm.stock_plugin",),
    cluster.check_epilog: ("slurm.epilog",),
    plugin.check_listed: ("plugin.listed",),
    plugin.check_optional: ("plugin.optional",),
    plugin.check_file: ("plugin.file",),
    plugin.check_release: ("plugin.release",),
    plugin.check_arguments: ("plugin.arguments",),
    plugin.check_agreement: ("plugin.agrees",),
    daemons.check_daemons: ("daemon.answers", "daemon.settings", "daemon.sweeps"),
    cluster.check_quota: ("pool.quota",),
    cluster.check_sizing: ("pool.sizing",),
    cluster.check_licences: ("pool.licences",),
}

# The failures that would explain each of these.
_CAUSES = {
    "fm.login": ("cert.client", "cert.ca"),
    "fm.api": ("cert.client", "cert.ca"),
    "fm.task_url": ("fm.login", "fm.api"),
    "daemon.sweeps": ("cert.client", "cert.ca", "fm.login", "fm.api", "slurm.jobs"),
}
# No check waits for more than two answers in a row. The rest is for a file system that hangs.
_TIMEOUTS_IN_ALL = 3


def examine(options: Options, progress: Callable[[int, int], None]) -> list[Finding]:
    facts = Facts(options)
    seconds = _TIMEOUTS_IN_ALL * options.timeout + 1
    running = [Background(partial(_collect, one, facts), "this check", seconds) for one in CHECKS]
    findings: list[Finding] = []
    for done, (ids, outcome) in enumerate(zip(CHECKS.values(), running, strict=True)):
        progress(done, len(running))
        try:
            findings += sorted(outcome.result(), key=lambda finding: ids.index(finding.check))
        except Unavailable as reason:
            findings += skipped(str(reason), *ids)
        except (SlingshotError, OSError) as error:
            # No other check explains this, so it must not go by as a mere gap.
            remedy = "mend that and run doctor again, with a longer --timeout if need be"
            findings.append(Finding(ids[0], Status.FAILURE, f"cannot check: {error}", remedy))
            findings += skipped(f"needs {ids[0]}", *ids[1:])
    if any(finding.check == "fm.api" and finding.status is Status.OK for finding in findings):
        findings = [_harmless_certificate(finding) for finding in findings]
    failed = {finding.check for finding in findings if finding.status is Status.FAILURE}
    return [_without_echo(finding, failed) for finding in findings]


def _collect(check: Check, facts: Facts) -> list[Finding]:
    return list(check(facts))


def _harmless_certificate(finding: Finding) -> Finding:
    """Whatever we make of a certificate, it stops nothing while libcurl gets through with it."""
    if finding.check.startswith("cert.") and finding.status is Status.FAILURE:
        return finding._replace(status=Status.WARNING)
    return finding


def _without_echo(finding: Finding, failed: set[str]) -> Finding:
    cause = next((check for check in _CAUSES.get(finding.check, ()) if check in failed), None)
    if not cause or finding.status not in (Status.FAILURE, Status.WARNING):
        return finding
    return finding._replace(status=Status.INFO, remedy=f"mend {cause} first")
