"""Checks slingshot.conf and the files that it names."""

import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.doctor.plugin import how_to_open
from slingshot.admin.findings import (
    Finding,
    Outcome,
    Status,
    Unavailable,
    failure,
    from_error,
    info,
    ok,
    skipped,
    warning,
)
from slingshot.config.settings import AUTH_FILES, is_in_the_clear
from slingshot.errors import SlingshotError
from slingshot.fabric import certificates

RENEW_DAYS = 30

_SECRET_NAMES = ("passwd", "client-secret")
# OpenSSL looks in a folder only for files named by the hash of a certificate's subject.
_HASHED = "[0-9a-f]" * 8 + ".[0-9]*"


def check_config(facts: Facts) -> Finding:
    if facts.config_error:
        return from_error(facts.config_error, "correct that line")
    return ok(f"{facts.config_file} is valid")


def check_enabled(facts: Facts) -> Finding:
    config = facts.config
    if reason := config.why_disabled:
        key, verb = ("hwcoll_num_nodes", "reload") if config.fm_url else ("fm_url", "restart")
        remedy = f"set {key} and {verb} the daemon, unless collectives are meant to be off"
        return warning(f"nothing is granted: {reason}", remedy)
    quota, nodes = config.hwcoll_addrs_per_job, config.hwcoll_num_nodes
    whom = "a job that matches no rule" if config.rules else "each job"
    return ok(f"{quota} addresses for {whom}, from {nodes} nodes up")


def check_tls(facts: Facts) -> Outcome:
    config, problems = facts.config, []
    if not config.fm_url:
        raise Unavailable("fm_url is not set")
    if not config.fm_verify:
        detail = "fm_verify=no: whoever poses as the fabric manager is given our credentials"
        remedy = "remove fm_verify, and set fm_mtls_ca to the fabric manager's CA"
        problems.append(warning(detail, remedy))
    urls = {"fm_url": config.fm_url, f"{config.auth_directory}/endpoint": config.token_endpoint}
    if is_in_the_clear(config.slurmrestd_url):
        urls["slurmrestd_url"] = config.slurmrestd_url
    for place, url in urls.items():
        if url and url.startswith("http:"):
            detail = f"{place} is an http:// URL, so secrets cross the network in the clear"
            problems.append(warning(detail, "use an https:// URL"))
    return problems or "the fabric manager is called over verified TLS"


def check_secrets(facts: Facts) -> Outcome:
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
            findings.append(skipped(detail))
            continue
        if path in secrets and mode & (stat.S_IROTH | stat.S_IWOTH | stat.S_IWGRP):
            detail = f"{path} has mode {mode:04o}, which opens a secret to other users"
            findings.append(warning(detail, f"chmod 600 {path}, and replace the secret"))
        elif mode & stat.S_IWOTH:
            detail = f"{path} has mode {mode:04o}, so any user can change it"
            findings.append(warning(detail, f"chmod o-w {path}"))
    return findings or f"{len(secrets)} secret file(s), closed to other users"


def check_own_certificates(facts: Facts) -> Iterator[Finding]:
    config = facts.fm_config()
    cert, ca = config.fm_mtls_cert, config.fm_mtls_ca
    yield _check_certificate(cert, fatal=True) if cert else info("none is configured")
    # A bundle of CAs may hold an old one that nothing relies on. fm.api shows whether it matters.
    found = _check_certificate(ca, fatal=False) if ca else info("the system's CAs are used")
    yield found.of("cert.ca")


def _check_certificate(path: Path, *, fatal: bool) -> Finding:
    try:
        expiry = certificates.expiry(path)
    except SlingshotError as error:
        return failure(str(error), "put the right certificate there")
    return days_left(str(path), expiry, fatal=fatal)


def days_left(subject: str, expiry: float, *, fatal: bool) -> Finding:
    days = (expiry - time.time()) / 86400
    date = time.strftime("%Y-%m-%d", time.gmtime(expiry))
    data = {"days_left": round(days, 1)}
    detail = f"{subject} has {int(days)} days left, until {date}"
    if days >= RENEW_DAYS:
        return ok(detail, data=data)
    if days <= 0:
        detail = f"{subject} expired on {date}"
    status = Status.FAILURE if fatal and days <= 0 else Status.WARNING
    return Finding(status, detail, "renew it; the daemon needs no restart", data)


def check_task_ca(facts: Facts) -> Finding:
    """Tasks run as ordinary users."""
    setting = facts.config.task_cacert
    if setting in (None, "yes"):
        trust = "trust their node's CAs" if setting else "do not verify the fabric manager"
        return ok(f"tasks {trust}, and need no file of ours")
    path = Path(str(setting))
    if not (os.path.exists(path) or how_to_open(path)):
        raise Unavailable(f"{path} is not on this host; `verify` looks for it on the nodes")
    files = sorted(filter(os.path.isfile, path.glob(_HASHED))) if os.path.isdir(path) else [path]
    if not files:
        detail = f"{path} is a folder with no certificate under its hashed name, so joins fail"
        return failure(detail, f"run `openssl rehash {path}`, on every node")
    if chmod := next(filter(None, map(how_to_open, files)), None):
        return failure(f"ordinary users cannot read {path}, so their joins fail", chmod)
    return ok(f"every user can read {path}")
