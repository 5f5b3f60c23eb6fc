"""Checks slingshot.conf and the files that it names."""

import stat
import time
from collections.abc import Iterator
from pathlib import Path

from slingshot.admin.doctor.facts import Facts, Unavailable
from slingshot.admin.findings import Finding, Status, failure, from_error, ok, warning
from slingshot.config import Config
from slingshot.config.settings import AUTH_FILES, is_in_the_clear
from slingshot.errors import SlingshotError
from slingshot.fabric import certificates

RENEW_DAYS = 30

_SECRET_NAMES = ("passwd", "client-secret")


def check_config(facts: Facts) -> Iterator[Finding]:
    if facts.config_error:
        yield from_error("config", facts.config_error, "correct that line")
    else:
        yield ok("config", f"{facts.config_file} is valid")


def check_enabled(facts: Facts) -> Iterator[Finding]:
    config = facts.config
    if reason := config.why_disabled:
        key, verb = ("hwcoll_num_nodes", "reload") if config.fm_url else ("fm_url", "restart")
        remedy = f"set {key} and {verb} the daemon, unless collectives are meant to be off"
        yield warning("config.enabled", f"nothing is granted: {reason}", remedy)
    else:
        quota, nodes = config.hwcoll_addrs_per_job, config.hwcoll_num_nodes
        whom = "a job that matches no rule" if config.rules else "each job"
        yield ok("config.enabled", f"{quota} addresses for {whom}, from {nodes} nodes up")


def check_tls(facts: Facts) -> Iterator[Finding]:
    if not facts.config.fm_url:
        raise Unavailable("fm_url is not set")
    problems = list(_tls_problems(facts.config))
    yield from problems or [ok("config.tls", "the fabric manager is called over verified TLS")]


def _tls_problems(config: Config) -> Iterator[Finding]:
    if not config.fm_verify:
        yield warning(
            "config.tls",
            "fm_verify=no: whoever poses as the fabric manager is given our credentials",
            "remove fm_verify, and set fm_mtls_ca to the fabric manager's CA",
        )
    urls = {"fm_url": config.fm_url, f"{config.auth_directory}/endpoint": config.token_endpoint}
    if is_in_the_clear(config.slurmrestd_url):
        urls["slurmrestd_url"] = config.slurmrestd_url
    for place, url in urls.items():
        if url and url.startswith("http:"):
            detail = f"{place} is an http:// URL, so secrets cross the network in the clear"
            yield warning("config.tls", detail, "use an https:// URL")


def check_secrets(facts: Facts) -> Iterator[Finding]:
    config = facts.config
    auth = [config.auth_directory / name for name in AUTH_FILES[config.fm_auth] if config.fm_url]
    secrets = [path for path in auth if path.name in _SECRET_NAMES]
    secrets += filter(None, [config.fm_mtls_key, config.slurmrestd_token_file])
    # Whoever can change one of these can have the secrets sent to a server of their own.
    trusted = [*facts.config_files, *auth, *filter(None, [config.fm_mtls_ca])]
    findings = []
    for path in dict.fromkeys([*secrets, *trusted]):
        try:
            mode = stat.S_IMODE(path.stat().st_mode)
        except OSError as error:
            detail = f"cannot see the mode of {path}: {error.strerror}"
            findings.append(Finding("secrets", Status.SKIPPED, detail))
            continue
        if path in secrets and mode & (stat.S_IROTH | stat.S_IWOTH | stat.S_IWGRP):
            detail = f"{path} has mode {mode:04o}, which opens a secret to other users"
            findings.append(warning("secrets", detail, f"chmod 600 {path}, and replace the secret"))
        elif mode & stat.S_IWOTH:
            detail = f"{path} has mode {mode:04o}, so any user can change it"
            findings.append(warning("secrets", detail, f"chmod o-w {path}"))
    yield from findings or [ok("secrets", f"{len(secrets)} secret file(s), closed to other users")]


def check_own_certificates(facts: Facts) -> Iterator[Finding]:
    config = facts.fm_config()
    for check, path in ("cert.client", config.fm_mtls_cert), ("cert.ca", config.fm_mtls_ca):
        if path:
            yield _check_certificate(check, path)
        else:
            absent = "the system's CAs are used" if check == "cert.ca" else "none is configured"
            yield Finding(check, Status.INFO, absent)


def _check_certificate(check: str, path: Path) -> Finding:
    try:
        expiry = certificates.expiry(path)
    except SlingshotError as error:
        return failure(check, str(error), "put the right certificate there")
    # A bundle of CAs may hold an old one that nothing relies on. fm.api shows whether it matters.
    return days_left(check, str(path), expiry, fatal=check == "cert.client")


def days_left(check: str, subject: str, expiry: float, *, fatal: bool) -> Finding:
    days = (expiry - time.time()) / 86400
    date = time.strftime("%Y-%m-%d", time.gmtime(expiry))
    data = {"days_left": round(days, 1)}
    detail = f"{subject} has {int(days)} days left, until {date}"
    if days >= RENEW_DAYS:
        return ok(check, detail, data)
    if days <= 0:
        detail = f"{subject} expired on {date}"
    status = Status.FAILURE if fatal and days <= 0 else Status.WARNING
    return Finding(check, status, detail, "renew it; the daemon needs no restart", data)
