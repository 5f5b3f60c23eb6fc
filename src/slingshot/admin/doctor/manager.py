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
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.doctor.files import days_left
from slingshot.admin.doctor.occupancy import pool_finding
from slingshot.admin.findings import Finding, Unavailable, from_error, info, ok, skipped, warning
from slingshot.config import Config
from slingshot.core.context import Context
from slingshot.errors import ConfigError, FabricError, TryAgain
from slingshot.fabric import certificates
from slingshot.fabric.replies import JOBS_PATH
from slingshot.native.rest import host_of
from slingshot.slurm.plugstack import PluginSettings

_CHECK_FM = "check the fabric manager's health, and the route to it from this host"


def check_api(facts: Facts) -> Iterator[Finding]:
    config = facts.fm_config()
    core = Context(config, None, slurm=facts.slurm)
    try:
        facts.ask("the token endpoint", core.fabric.log_in)
    except TryAgain as error:
        remedy = f"check the token endpoint named in {config.auth_directory / 'endpoint'}"
        yield from_error(error, remedy)
        raise Unavailable("needs a login") from None
    try:
        names = facts.ask("the fabric manager", lambda: core.inventory.relist(None))
    except TryAgain as error:
        if isinstance(error, FabricError) and error.status in (401, 403):
            yield from_error(error, "check fm_auth and fm_authdir")
            raise Unavailable("needs a login") from None
        yield from_error(error, _CHECK_FM).of("fm.api")
        raise Unavailable("needs an answer from the fabric manager") from None
    yield ok(f"our credentials are accepted (fm_auth={config.fm_auth})")
    yield ok(f"{config.management_url} lists {len(names)} record(s)").of("fm.api")
    yield pool_finding(facts, core.inventory, names).of("fm.pool")


def check_task_url(facts: Facts) -> Finding:
    config = facts.fm_config()
    try:
        status = task_url.call_as_task(config, min(config.fm_timeout, facts.options.timeout))
    except ConfigError as error:
        return skipped(error.problem)
    except (FabricError, probe.ProbeError) as error:
        # Only a warning, as the compute nodes may have a route that this host lacks.
        return warning(
            f"called as a task would, {error.problem}",
            "compute nodes must reach fm_url with no client certificate; check it and task_cacert",
        )
    seen = f"{config.fm_url} answers HTTP {status} without a client certificate"
    if task_url.is_error(status):
        return warning(seen, task_url.CHECK_SERVER)
    if task_url.is_astray(status):
        return warning(f"{seen}, {task_url.DOUBT}", task_url.CHECK_PATH)
    return ok(seen)


class _Measurement(NamedTuple):
    phases: dict[str, float]  # milliseconds for each that was completed
    stopped_at: str | None
    chain: list[dict[str, str]]


def check_connection(facts: Facts) -> Iterator[Finding]:
    config = facts.fm_config()
    url = str(config.management_url)
    measured = _measure(config, min(config.fm_timeout, facts.options.timeout))
    yield _timing(measured, _sruns_timeout_ms(facts)).of("fm.timing")
    if url.startswith("http:"):
        yield info("an http:// URL has no certificate")
        return
    try:
        expiry = certificates.pem_expiry("\n".join(c["Cert"] for c in measured.chain).encode())
    except (KeyError, ValueError):
        raise Unavailable(f"{host_of(url)} showed no certificate") from None
    names = [measured.chain[0].get("Subject"), *(link.get("Issuer") for link in measured.chain)]
    chain = " < ".join(dict.fromkeys(filter(None, names)))
    # Whether the chain is trusted is fm.api's verdict.
    yield days_left(f"the chain of {host_of(url)} ({chain})", expiry, fatal=False)


def _sruns_timeout_ms(facts: Facts) -> int:
    try:
        return facts.plugin_settings().timeout_ms
    except Unavailable:
        return PluginSettings().timeout_ms


def _timing(measured: _Measurement, timeout_ms: int) -> Finding:
    parts = [f"{phase} {ms:.1f} ms" for phase, ms in measured.phases.items()]
    data = {f"{phase}_ms": round(ms, 1) for phase, ms in measured.phases.items()}
    if measured.stopped_at:
        detail = ", ".join([*parts, f"{measured.stopped_at} did not complete"])
        return info(detail, data=data)
    if sum(measured.phases.values()) < timeout_ms:
        return ok(", ".join(parts), data=data)
    remedy = "a job's first step may time out; speed up the slow phase, or raise timeout_ms"
    return warning(", ".join(parts), remedy, data)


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
