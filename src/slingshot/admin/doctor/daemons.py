"""Asks each daemon how it is, as srun would ask."""

import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import starmap

from slingshot.admin.doctor.facts import Background, Facts
from slingshot.admin.doctor.hold import hold_finding, pause_findings
from slingshot.admin.doctor.settings import settings_findings
from slingshot.admin.findings import (
    Finding,
    Status,
    Unavailable,
    as_warning,
    failure,
    from_error,
    info,
    ok,
    skipped,
    warning,
)
from slingshot.config import Address
from slingshot.errors import AuthError, SlingshotError, TryAgain
from slingshot.model import Auth
from slingshot.protocol import discovery
from slingshot.protocol.client import Client
from slingshot.protocol.health import Document, Sweeps, judge_sweeps, namesake_of
from slingshot.slurm.plugstack import PluginSettings
from slingshot.text import counted

_START = "start `slingshot-admin serve` there, or check listen, server= and firewalls"


def check_daemons(facts: Facts) -> Iterator[Finding]:
    client = Client(_how_to_ask(facts))
    # Let the client time out first, as its message is better. Only DNS or MUNGE can outlast it.
    patience = facts.options.timeout + 1
    asked = {
        server: Background(partial(_ask, client, server), str(server), patience)
        for server in client.servers
    }
    documents: dict[Address, Document] = {}
    clock_leads: dict[Address, float] = {}
    answers = []
    for server, answer in asked.items():
        try:
            documents[server], clock_leads[server] = answer.result()
        except AuthError as error:
            remedy = "correct auth= or munge_socket= in plugstack.conf"
            answers.append(failure(f"cannot ask {server}: {error}", remedy))
        except TryAgain as error:
            answers.append(from_error(error, _START))
        else:
            answers.append(ok(f"{server} runs version {documents[server]['version']}"))
    yield from _one_is_enough(answers)
    reservations = facts.reservations()
    yield hold_finding(facts, documents, reservations).of("daemon.hold")
    if not documents:
        raise Unavailable("needs an answer from a daemon")
    by_check = {
        "daemon.settings": settings_findings(facts, documents, clock_leads),
        "daemon.sweeps": _one_is_enough([*starmap(sweep_finding, documents.items())]),
        "daemon.namesake": starmap(_namesake, documents.items()),
        "daemon.history": starmap(history_finding, documents.items()),
        "daemon.pause": pause_findings(documents, reservations),
    }
    yield from (finding.of(check) for check, found in by_check.items() for finding in found)


def _ask(client: Client, server: Address) -> tuple[Document, float]:
    """Its status, and the seconds by which its clock is surely ahead of ours; negative if behind.

    A time between the question and the answer shows no difference, however slow either was.
    """
    asked = time.time()
    document = client.document(server, "status")
    theirs = document["now"]
    return document, theirs - min(max(theirs, asked), time.time())


def _how_to_ask(facts: Facts) -> PluginSettings:
    overrides, config = facts.options.overrides, facts.valid_config
    try:
        settings = facts.plugin_settings()
    except Unavailable:
        # A host away from the cluster has no plugstack.conf, but its own daemon can be asked.
        if not (config or overrides.server):
            raise
        settings = discovery.local_daemon(config, "localhost") if config else PluginSettings()
        user = config.slurm_user if config and config.slurm_user != "root" else "slurm"
        settings = settings._replace(daemon_user=str(os.geteuid() or user))
    settings = overrides.apply(settings)
    same_signer = config and (
        settings.auth is Auth.SLURM or settings.munge_socket == config.munge_socket
    )
    if config and same_signer and settings.auth in config.auth:
        try:
            facts.try_auth(settings.auth)
        except SlingshotError:
            raise Unavailable(f"needs auth={settings.auth} to work") from None
    return settings._replace(timeout_ms=round(facts.options.timeout * 1000))


def _one_is_enough(findings: list[Finding]) -> list[Finding]:
    """While one daemon does the work, another's failure stops nothing."""
    one_works = any(finding.status is Status.OK for finding in findings)
    return [*map(as_warning, findings)] if one_works else findings


def sweep_finding(server: Address, document: Document) -> Finding:
    remedy = "read that daemon's log, and run doctor on its host as its user"
    verdict, age = judge_sweeps(document)
    if verdict is Sweeps.UNREPORTED:
        why = document["disabled"] or "it shows them only to root and SlurmUser"
        return skipped(f"{server} reports no sweeps: {why}")
    if verdict is Sweeps.PAUSED:
        return info(f"{server} is paused, and has not swept for {age:.0f} s")
    if verdict is Sweeps.FAILED:
        detail = f"the last sweep of {server} failed: {document['sweep']['error']}"
        return failure(detail, remedy)
    if verdict is Sweeps.OVERDUE:
        return failure(f"{server} has finished no sweep for {age:.0f} s", remedy)
    if verdict is Sweeps.NONE_YET:
        return skipped(f"{server} has not finished its first sweep yet")
    queued = document["queued_releases"]
    return ok(f"{server} swept {age:.0f} s ago, and has {queued} release(s) queued")


def _namesake(server: Address, document: Document) -> Finding:
    """Its ledger may be on another host, and know of records that look like ours by now."""
    if "strangers" not in document:
        return skipped(f"{server} does not report on other clusters")
    if namesake := namesake_of(document):
        return failure(f"{server} says that {namesake.problem}", str(namesake.remedy))
    return ok(f"{server} knows of no other cluster with our name")


def history_finding(server: Address, document: Document) -> Finding:
    if not (history := document.get("history")):
        return skipped(f"{server} does not report on its history")
    if history["error"]:
        detail = f"{server} cannot keep its history, though grants still work"
        return warning(detail, history["error"])
    if history["damaged_files"]:
        detail = f"{server} found its history damaged, and has begun a new one"
        return warning(detail, "its log says where the old file is")
    if lost := history["lost_events"]:
        detail = f"{server} has lost {counted(lost, 'event')} of its history since it started"
        return warning(detail, "its log says why, and `report` says when")
    if not history["is_stored"]:
        why = "history_days is 0, or state_dir cannot be written"
        return info(f"{server} keeps its history only in memory: {why}")
    return ok(f"{server} keeps its history")
