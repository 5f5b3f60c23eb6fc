"""The keys of slingshot.conf, their defaults, and what each accepts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slingshot.model import MAX_ID

DEFAULT_PORT = 6825
AUTH_FILES = {"OAUTH": ("endpoint", "client-id", "client-secret"), "BASIC": ("passwd",), "NONE": ()}

_LABEL = r"[A-Za-z0-9_-]{1,63}"
_IPV6 = r"[0-9A-Fa-f:]{2,39}(?:\.[0-9]{1,3}){0,3}"
_HOST = rf"(?:\[(?P<ipv6>{_IPV6})\]|(?P<host>{_LABEL}(?:\.{_LABEL})*\.?))"
_URL = re.compile(rf"(?P<scheme>(?i:https?))://{_HOST}(?::(?P<port>[0-9]{{1,5}}))?(/[!-~]*)?")
_ADDRESS = re.compile(rf"{_HOST}?:(?P<port>[0-9]{{1,5}})")


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings, by their names in slingshot.conf. See docs/configuration.md."""

    fm_url: str | None = None
    fm_auth: str = "OAUTH"
    fm_authdir: Path | None = None
    fm_mtls_url: str | None = None
    fm_mtls_ca: Path | None = None
    fm_mtls_cert: Path | None = None
    fm_mtls_key: Path | None = None
    fm_verify: bool = True
    fm_timeout: float = 10
    fm_connections: int = 16
    hwcoll_addrs_per_job: int = 0
    hwcoll_num_nodes: int = 0
    pool_size: int = 4086
    task_cacert: str | None = None
    listen: Address = Address("", DEFAULT_PORT)  # noqa: RUF009 - immutable
    munge_socket: Path | None = None
    cleanup_period: float = 30
    completing_grace: float = 300
    check_every_step: bool = False
    lock_file: Path = Path("/run/lock/slurm-slingshot.lock")
    metrics_listen: Address | None = None
    slurmrestd_url: str | None = None
    slurmrestd_token_file: Path | None = None
    slurm_user: str = "root"

    @property
    def management_url(self) -> str | None:
        """Where we call the fabric manager. Tasks are always given `fm_url`."""
        return self.fm_url and (self.fm_mtls_url or self.fm_url)

    @property
    def auth_directory(self) -> Path:
        default = "/etc/fmsim" if self.fm_auth == "BASIC" else "/etc/wlm-client-auth"
        return self.fm_authdir or Path(default)

    @property
    def why_disabled(self) -> str | None:
        """Why nothing is granted with these settings, if that is so."""
        if not self.fm_url:
            return "fm_url is not set in slingshot.conf"
        if not self.hwcoll_num_nodes:
            return "hwcoll_num_nodes is unset or 0 in slingshot.conf"
        return None


# Each parser raises ValueError with the remedy.


def parse_url(text: str) -> str:
    match = _URL.fullmatch(text)
    if not match or len(text) > 900 or re.search(r"[?#,;]", text):
        raise ValueError("write a URL like https://HOST[:PORT][/PATH], with no password or query")
    if match["port"]:
        _port(match["port"])
    return match["scheme"].lower() + text[match.end("scheme") :].rstrip("/")


def parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if not match:
        raise ValueError(f"write HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT} or [::1]:{DEFAULT_PORT}")
    return Address(match["ipv6"] or match["host"] or "", _port(match["port"]))


def _port(text: str) -> int:
    if not 1 <= int(text) <= 65535:
        raise ValueError("use a port from 1 to 65535")
    return int(text)


def _integer(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or not low <= int(text) <= high:
            raise ValueError(f"write a whole number from {low} to {high}")
        return int(text)

    return parse


def _seconds(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,2})?", text) or not low <= float(text) <= high:
            raise ValueError(f"write a number of seconds from {low:g} to {high:g}, with no unit")
        return float(text)

    return parse


def _switch(text: str) -> bool:
    if text.lower() in ("yes", "true", "on", "1"):
        return True
    if text.lower() in ("no", "false", "off", "0"):
        return False
    raise ValueError("write yes or no")


def _auth(text: str) -> str:
    if text.upper() not in AUTH_FILES:
        raise ValueError("write OAUTH, BASIC or NONE")
    return text.upper()


def _task_cacert(text: str) -> str:
    if text.lower() == "yes":
        return "yes"
    if not text.startswith("/") or len(text.encode()) > 1024:
        raise ValueError("write yes, or an absolute path that exists on every compute node")
    return text


PARSERS: dict[str, Callable[[str], object]] = {
    "fm_url": parse_url,
    "fm_auth": _auth,
    "fm_authdir": Path,
    "fm_mtls_url": parse_url,
    "fm_mtls_ca": Path,
    "fm_mtls_cert": Path,
    "fm_mtls_key": Path,
    "fm_verify": _switch,
    "fm_timeout": _seconds(0.1, 600),
    "fm_connections": _integer(1, 256),
    "hwcoll_addrs_per_job": _integer(0, MAX_ID),
    "hwcoll_num_nodes": _integer(0, MAX_ID),
    "pool_size": _integer(1, MAX_ID),
    "task_cacert": _task_cacert,
    "listen": parse_address,
    "munge_socket": Path,
    "cleanup_period": _seconds(0.1, 86400),
    "completing_grace": _seconds(0, 86400),
    "check_every_step": _switch,
    "lock_file": Path,
    "metrics_listen": parse_address,
    "slurmrestd_url": parse_url,
    "slurmrestd_token_file": Path,
    "slurm_user": str,
}
