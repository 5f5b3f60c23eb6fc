"""Compares each daemon's settings with slingshot.conf, and so with the other daemons'."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from slingshot import __version__
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, failure, info, ok, skipped, warning
from slingshot.config import Address
from slingshot.config.live import shared_settings
from slingshot.config.settings import RESTART_KEYS
from slingshot.errors import TryAgain
from slingshot.protocol.health import Document, pending_changes
from slingshot.text import printable

_ALIGN = "{} that daemon; if it is on another host, give it the same slingshot.conf"


def settings_findings(
    facts: Facts, documents: dict[Address, Document], clock_leads: dict[Address, float]
) -> Iterator[Finding]:
    if facts.valid_config:
        source, wanted = "the file", shared_settings(facts.config)
    else:
        yield skipped("needs a valid slingshot.conf")
        told = (
            (str(server), one["settings"]) for server, one in documents.items() if "settings" in one
        )
        source, wanted = next(told, ("", {}))
    for server, document in documents.items():
        if foreign := _of_another_cluster(facts, server, document):
            yield foreign
        elif facts.is_trial() and not document["stock_plugin_active"]:
            detail = f"{server} does not know that Slurm's own plugin has fm_url"
            yield warning(detail, "wait for its next sweep; it must not use slurmrestd_url")
        elif problems := list(_problems(server, document, source, wanted)):
            yield from problems
        elif facts.valid_config:
            yield _agreement(facts, server, document["reload"]["loaded"] - clock_leads[server])


def _of_another_cluster(facts: Facts, server: Address, document: Document) -> Finding | None:
    with suppress(TryAgain):
        if facts.valid_config and document["cluster"] not in (None, ours := facts.cluster().name):
            detail = f"{server} serves cluster {document['cluster']}, not {ours}"
            return failure(detail, "name this cluster's daemon in server=")
    return None


def _problems(
    server: Address, document: Document, source: str, wanted: Mapping[str, object]
) -> Iterator[Finding]:
    for problem, remedy in pending_changes(document):
        yield warning(f"{server}: {problem}", remedy)
    # Every daemon tells everybody its threshold, quota and period.
    theirs = document.get("settings", document)
    keys = [key for key in wanted if theirs.get(key, wanted[key]) != wanted[key]]
    differences = [
        f"{key}={_shown(theirs[key])} ({source} has {_shown(wanted[key])})" for key in keys
    ]
    if is_other_version := document["version"] != __version__:
        differences.append(f"version {document['version']} (this is {__version__})")
    if differences:
        restarts = is_other_version or any(key in RESTART_KEYS for key in keys)
        remedy = _ALIGN.format("restart" if restarts else "reload")
        yield warning(f"{server} runs with {', '.join(differences)}", remedy)
    if "settings" not in document:
        why = "a daemon tells them only to root and SlurmUser, and only from version 0.3.0"
        yield skipped(f"the other settings of {server} were not compared: {why}")


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}"
    return "none" if value is None else printable(str(value), 1024)


def _agreement(facts: Facts, server: Address, loaded: float) -> Finding:
    """`loaded` is when the daemon read its settings, by this host's clock."""
    # The keys that may differ by host are not told, so go by when the file was written.
    for file in facts.config_files:
        if file.stat().st_mtime > loaded:
            detail = f"{server} read its settings before {file} was last written"
            return info(detail, "reload it if a setting has changed")
    return ok(f"{server} has the file's rules, and its keys that all daemons must share")
