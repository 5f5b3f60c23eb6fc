"""Checks MUNGE, and asks each daemon how it is, as srun would ask."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from slingshot import __version__
from slingshot.client import Client
from slingshot.config import Address
from slingshot.doctor.background import Background
from slingshot.doctor.facts import Facts, Unavailable
from slingshot.doctor.findings import Finding, Status, failure, ok, skipped, warning
from slingshot.doctor.plugin import sound_line
from slingshot.errors import MungeError, SlingshotError, TryAgain

Document = Mapping[str, Any]

_STALE_PERIODS = 3
_STALE_SECONDS = 5
_WILDCARDS = {"": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}
_RESTART = "restart that daemon; if it is on another host, give it the same slingshot.conf"


def check_munge(facts: Facts) -> Iterator[Finding]:
    try:
        facts.try_munge()
    except SlingshotError as error:
        yield failure("munge", str(error), "start munged, or name its socket in munge_socket")
    else:
        yield ok("munge", "munged makes and reads a credential")


def check_daemons(facts: Facts) -> Iterator[Finding]:
    client = _client(facts)
    # The client has a deadline of its own, and a better message. It does not cover DNS or MUNGE.
    patience = facts.options.timeout + 1
    asked = {
        server: Background(partial(client.document, server, "status"), str(server), patience)
        for server in client.servers
    }
    documents: dict[Address, Document] = {}
    answers = []
    for server, answer in asked.items():
        try:
            document = documents[server] = answer.result()
        except MungeError as error:
            remedy = "correct munge_socket= in plugstack.conf"
            answers.append(failure("daemon.answers", f"cannot ask {server}: {error}", remedy))
        except TryAgain as error:
            answers.append(failure("daemon.answers", str(error), _remedy_for(error)))
        else:
            answers.append(ok("daemon.answers", f"{server} runs version {document['version']}"))
    yield from _one_is_enough(answers)
    if not documents:
        yield from skipped("needs an answer from a daemon", "daemon.settings", "daemon.sweeps")
        return
    yield from (_settings(facts, *pair) for pair in documents.items())
    yield from _one_is_enough([_sweeps(*pair) for pair in documents.items()])


def _client(facts: Facts) -> Client:
    options, config = facts.options, facts.valid_config
    socket = config.munge_socket if config else None
    try:
        given = sound_line(facts).arguments
    except Unavailable:
        # A host away from the cluster has no plugstack.conf, but its own daemon can be asked.
        if not (config or options.servers):
            raise
        listen = config.listen if config else None
        servers = [listen._replace(host=_WILDCARDS.get(listen.host, listen.host))] if listen else []
        user = config.slurm_user if config and config.slurm_user != "root" else "slurm"
        user = str(os.geteuid() or user)
    else:
        parts = (server.rpartition(":") for server in given["server"].split(","))
        servers = [Address(host.strip("[]"), int(port)) for host, _, port in parts]
        socket = Path(given["munge_socket"]) if "munge_socket" in given else None
        user = given.get("daemon_user", "slurm")
    socket = Path(options.munge_socket) if options.munge_socket else socket
    if config and socket == config.munge_socket:
        try:
            facts.try_munge()
        except SlingshotError:
            raise Unavailable("needs MUNGE") from None
    return Client(
        options.servers or servers,
        munge_socket=socket,
        timeout=options.timeout,
        daemon_user=options.daemon_user or user,
    )


def _remedy_for(error: TryAgain) -> str:
    if "daemon_user" in str(error):
        return "name the daemon's user in daemon_user= in plugstack.conf"
    if "MUNGE" in str(error):
        return "give both hosts the same MUNGE key and time, and check munged on both"
    return "start `slingshot-admin serve` there, or check listen, server= and firewalls"


def _one_is_enough(findings: list[Finding]) -> list[Finding]:
    """While one daemon does the work, another's failure stops nothing."""
    if not any(finding.status is Status.OK for finding in findings):
        return findings
    return [
        finding._replace(status=Status.WARNING) if finding.status is Status.FAILURE else finding
        for finding in findings
    ]


def _settings(facts: Facts, server: Address, document: Document) -> Finding:
    check, config = "daemon.settings", facts.valid_config
    if not config:
        return Finding(check, Status.SKIPPED, "needs a valid slingshot.conf")
    with suppress(TryAgain):
        if document["cluster"] not in (None, ours := facts.cluster().name):
            detail = f"{server} serves cluster {document['cluster']}, not {ours}"
            return failure(check, detail, "name this cluster's daemon in server=")
    differences = [
        f"{key}={document[key]:.10g} (the file has {getattr(config, key):.10g})"
        for key in ("hwcoll_num_nodes", "hwcoll_addrs_per_job", "cleanup_period")
        if document[key] != getattr(config, key)
    ]
    if not differences and document["disabled"] != config.why_disabled:
        differences.append("no fm_url" if config.fm_url else "an fm_url that the file lacks")
    if document["version"] != __version__:
        differences.append(f"version {document['version']} (this is {__version__})")
    if differences:
        return warning(check, f"{server} runs with {', '.join(differences)}", _RESTART)
    # The daemon does not report its other settings. Ages, because the clocks may differ.
    if time.time() - facts.config_file.stat().st_mtime < document["now"] - document["started"]:
        detail = f"{server} was started before {facts.config_file} was last written"
        return Finding(check, Status.INFO, detail, "restart it if a setting has changed")
    return ok(check, f"{server} has the file's threshold, quota and period")


def _sweeps(server: Address, document: Document) -> Finding:
    check, sweep = "daemon.sweeps", document.get("sweep")
    if not sweep:
        why = document["disabled"] or "it tells only root and SlurmUser"
        return Finding(check, Status.SKIPPED, f"{server} reports no sweeps: {why}")
    remedy = "read that daemon's log, and run doctor on its host as its user"
    if sweep["error"]:
        return failure(check, f"the last sweep of {server} failed: {sweep['error']}", remedy)
    age = document["now"] - (sweep["last_good"] or document["started"])
    if age > max(_STALE_PERIODS * document["cleanup_period"], _STALE_SECONDS):
        return failure(check, f"{server} has finished no sweep for {age:.0f} s", remedy)
    if not sweep["last_good"]:
        return Finding(check, Status.SKIPPED, f"{server} has not finished its first sweep yet")
    queued = document["queued_releases"]
    return ok(check, f"{server} swept {age:.0f} s ago, and has {queued} release(s) queued")
