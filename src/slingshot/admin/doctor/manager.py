"""Checks the fabric manager, with GETs only.

Verdicts come from the client that the daemon uses. pycurl may have a TLS stack and a CA store of
its own, so it only measures or tries a folder of CAs. It is given no password or token.
"""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import pycurl

from slingshot import probe
from slingshot.admin import task_url
from slingshot.admin.doctor.background import Background
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.doctor.files import days_left
from slingshot.admin.doctor.occupancy import pool_finding
from slingshot.admin.findings import Finding, Status, from_error, ok, skipped, warning
from slingshot.config import Config
from slingshot.core.context import Context
from slingshot.errors import ConfigError, FabricError, TryAgain
from slingshot.fabric import certificates
from slingshot.fabric.replies import JOBS_PATH
from slingshot.native.rest import host_of

# How long srun waits for a grant, unless timeout_ms says otherwise.
_SLOW_MS = 3000
_CHECK_FM = "check the fabric manager's health, and the route to it from this host"


def check_api(facts: Facts) -> Iterator[Finding]:
    config, timeout = facts.fm_config(), facts.options.timeout
    core = Context(config, None, slurm=facts.slurm)
    try:
        Background(core.fabric.log_in, "the token endpoint", timeout).result()
    except TryAgain as error:
        remedy = f"check the token endpoint named in {config.auth_directory / 'endpoint'}"
        yield from_error("fm.login", error, remedy)
        yield from skipped("needs a login", "fm.api", "fm.pool")
        return
    try:
        names = Background(
            lambda: core.inventory.relist(None), "the fabric manager", timeout
        ).result()
    except TryAgain as error:
        if isinstance(error, FabricError) and error.status in (401, 403):
            yield from_error("fm.login", error, "check fm_auth and fm_authdir")
            yield from skipped("needs a login", "fm.api", "fm.pool")
        else:
            yield from skipped("needs an answer from the fabric manager", "fm.login", "fm.pool")
            yield from_error("fm.api", error, _CHECK_FM)
        return
    yield ok("fm.login", f"our credentials are accepted (fm_auth={config.fm_auth})")
    yield ok("fm.api", f"{config.management_url} lists {len(names)} record(s)")
    yield pool_finding(facts, core.inventory, names)


def check_task_url(facts: Facts) -> Iterator[Finding]:
    config = facts.fm_config()
    try:
        status = task_url.call_as_task(config, min(config.fm_timeout, facts.options.timeout))
    except ConfigError as error:
        yield from skipped(error.problem, "fm.task_url")
    except (FabricError, probe.ProbeError) as error:
        # Only a warning, as the compute nodes may have a route that this host lacks.
        yield warning(
            "fm.task_url",
            f"called as a task would, {error.problem}",
            "compute nodes must reach fm_url with no client certificate; check it and task_cacert",
        )
    else:
        seen = f"{config.fm_url} answers HTTP {status} without a client certificate"
        if task_url.is_error(status):
            yield warning("fm.task_url", seen, task_url.CHECK_SERVER)
        elif task_url.is_astray(status):
            yield warning("fm.task_url", f"{seen}, {task_url.DOUBT}", task_url.CHECK_PATH)
        else:
            yield ok("fm.task_url", seen)


class _Measurement(NamedTuple):
    phases: dict[str, float]  # milliseconds for each that was completed
    stopped_at: str | None
    chain: list[dict[str, str]]


def check_connection(facts: Facts) -> Iterator[Finding]:
    config = facts.fm_config()
    url = str(config.management_url)
    measured = _measure(config, min(config.fm_timeout, facts.options.timeout))
    yield _timing(measured)
    if url.startswith("http:"):
        yield Finding("cert.server", Status.INFO, "an http:// URL has no certificate")
        return
    try:
        expiry = certificates.pem_expiry("\n".join(c["Cert"] for c in measured.chain).encode())
    except (KeyError, ValueError):
        yield from skipped(f"{host_of(url)} showed no certificate", "cert.server")
        return
    names = [measured.chain[0].get("Subject"), *(link.get("Issuer") for link in measured.chain)]
    chain = " < ".join(dict.fromkeys(filter(None, names)))
    # Whether the chain is trusted is fm.api's verdict.
    yield days_left("cert.server", f"the chain of {host_of(url)} ({chain})", expiry, fatal=False)


def _timing(measured: _Measurement) -> Finding:
    parts = [f"{phase} {ms:.1f} ms" for phase, ms in measured.phases.items()]
    data = {f"{phase}_ms": round(ms, 1) for phase, ms in measured.phases.items()}
    if measured.stopped_at:
        detail = ", ".join([*parts, f"{measured.stopped_at} did not complete"])
        return Finding("fm.timing", Status.INFO, detail, None, data)
    if sum(measured.phases.values()) < _SLOW_MS:
        return ok("fm.timing", ", ".join(parts), data)
    remedy = "a job's first step may time out; speed up the slow phase, or raise timeout_ms"
    return Finding("fm.timing", Status.WARNING, ", ".join(parts), remedy, data)


def _measure(config: Config, timeout: float) -> _Measurement:
    url = f"{config.management_url}{JOBS_PATH}/slingshot-doctor"
    with closing(pycurl.Curl()) as curl:
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.PROXY, "")
        curl.setopt(pycurl.NOSIGNAL, 1)
        curl.setopt(pycurl.TIMEOUT_MS, max(1, round(timeout * 1000)))
        curl.setopt(pycurl.WRITEFUNCTION, lambda _: 0)  # the body is of no interest
        # Unverified, so that a bad chain can be shown too.
        curl.setopt(pycurl.SSL_VERIFYPEER, 0)
        curl.setopt(pycurl.SSL_VERIFYHOST, 0)
        curl.setopt(pycurl.OPT_CERTINFO, 1)
        if config.fm_mtls_cert and config.fm_mtls_key:
            curl.setopt(pycurl.SSLCERT, os.fsencode(config.fm_mtls_cert))
            curl.setopt(pycurl.SSLKEY, os.fsencode(config.fm_mtls_key))
            curl.setopt(pycurl.KEYPASSWD, "")  # or OpenSSL might prompt for one
        with suppress(pycurl.error):
            curl.perform()
        answered = curl.getinfo(pycurl.RESPONSE_CODE)
        ends = {
            "dns": curl.getinfo(pycurl.NAMELOOKUP_TIME),
            "connect": curl.getinfo(pycurl.CONNECT_TIME),
            "tls": curl.getinfo(pycurl.APPCONNECT_TIME),
            "reply": answered and curl.getinfo(pycurl.STARTTRANSFER_TIME),
        }
        chain = [
            {key.decode(): value.decode(errors="replace") for key, value in link}
            for link in curl.getinfo_raw(pycurl.INFO_CERTINFO)
        ]
    if url.startswith("http:"):
        del ends["tls"]
    phases, start = dict[str, float](), 0.0
    for phase, end in ends.items():
        if not end:
            return _Measurement(phases, phase, chain)
        phases[phase], start = (end - start) * 1000, end
    return _Measurement(phases, None, chain)
