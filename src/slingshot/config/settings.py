"""The keys of slingshot.conf, their defaults, and what each accepts."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

from slingshot.config.rules import Rule, RuleIndex
from slingshot.model import MAX_ID, Auth

DEFAULT_PORT = 6825
AUTH_FILES = {"OAUTH": ("endpoint", "client-id", "client-secret"), "BASIC": ("passwd",), "NONE": ()}

_LABEL = r"[A-Za-z0-9_-]{1,63}"
_IPV6 = r"[0-9A-Fa-f:]{2,39}(?:\.[0-9]{1,3}){0,3}"
_HOST = rf"(?:\[(?P<ipv6>{_IPV6})\]|(?P<host>{_LABEL}(?:\.{_LABEL})*\.?))"
_URL = re.compile(rf"(?P<scheme>(?i:https?))://{_HOST}(?::(?P<port>[0-9]{{1,5}}))?(/[!-~]*)?")
_ADDRESS = re.compile(rf"{_HOST}?:(?P<port>[0-9]{{1,5}})")
_LOOPBACK = r"(localhost|127(\.(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])){3}|\[::1\])(:[0-9]+)?(/|\Z)"
HTTP_PROBLEM = "an http:// URL would send secrets over the network in the clear"
HTTP_REMEDY = "write https://, or set fm_allow_http=yes if you trust that network"


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_in_the_clear(url: str | None) -> bool:
    """Whether what is sent there may leave this host unencrypted."""
    return bool(re.match(rf"(?ai)http://(?!{_LOOPBACK})", url or ""))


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


def _auth_methods(text: str) -> tuple[Auth, ...]:
    try:
        return tuple(dict.fromkeys(Auth(name.strip()) for name in text.lower().split(",")))
    except ValueError:
        raise ValueError("write munge, slurm, or munge,slurm to accept both") from None


def _task_cacert(text: str) -> str:
    if text.lower() == "yes":
        return "yes"
    if not text.startswith("/") or len(text.encode()) > 1024:
        raise ValueError("write yes, or an absolute path that exists on every compute node")
    return text


def parse_names(text: str, if_left_out: str) -> frozenset[str]:
    names = frozenset(name.strip() for name in text.split(",")) - {""}
    if not names:
        raise ValueError(f"name at least one, or leave the key out {if_left_out}")
    if any(re.search(r"[\s;|]", name) for name in names):
        raise ValueError("put commas between the names")
    if any(re.search(r"[*?\[\]]", name) for name in names):
        raise ValueError(f"write each name in full, or leave the key out {if_left_out}")
    return names


def _operators(text: str) -> tuple[str, ...]:
    names = parse_names(text, "to have no operators")
    if not all(re.fullmatch(r"@?[^@%:+-][^:]*", name) for name in names):
        raise ValueError("write users and groups as NAME,@GROUP, or by number as UID,@GID")
    if len(text) > 2000:  # it has to fit in the reply to `status`
        raise ValueError("put so many users in a group, and write @GROUP")
    return tuple(sorted(names))


_EVERY_INTERFACE = Address("", DEFAULT_PORT)
# Marks a key that a running daemon can take up. Whatever uses it must read it anew each time.
RELOADS = "reloads"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The keys of slingshot.conf, each with its parser and default. See docs/slingshot.conf.5."""

    fm_url: Annotated[str | None, parse_url] = None
    fm_auth: Annotated[str, _auth, RELOADS] = "OAUTH"
    fm_authdir: Annotated[Path | None, Path, RELOADS] = None
    fm_mtls_url: Annotated[str | None, parse_url] = None
    fm_mtls_ca: Annotated[Path | None, Path, RELOADS] = None
    fm_mtls_cert: Annotated[Path | None, Path, RELOADS] = None
    fm_mtls_key: Annotated[Path | None, Path, RELOADS] = None
    fm_verify: Annotated[bool, _switch, RELOADS] = True
    fm_allow_http: Annotated[bool, _switch, RELOADS] = False
    fm_timeout: Annotated[float, _seconds(0.1, 600), RELOADS] = 10
    fm_connections: Annotated[int, _integer(1, 256)] = 16
    hwcoll_addrs_per_job: Annotated[int, _integer(0, MAX_ID), RELOADS] = 0
    hwcoll_max_addrs_per_job: Annotated[int | None, _integer(1, MAX_ID), RELOADS] = None
    hwcoll_num_nodes: Annotated[int, _integer(0, MAX_ID), RELOADS] = 0
    pool_size: Annotated[int, _integer(1, MAX_ID), RELOADS] = 4086
    pool_share: Annotated[int | None, _integer(1, MAX_ID), RELOADS] = None
    task_cacert: Annotated[str | None, _task_cacert, RELOADS] = None
    listen: Annotated[Address, parse_address] = _EVERY_INTERFACE
    auth: Annotated[tuple[Auth, ...], _auth_methods] = (Auth.MUNGE,)
    operators: Annotated[tuple[str, ...], _operators, RELOADS] = ()
    munge_socket: Annotated[Path | None, Path] = None
    cleanup_period: Annotated[float, _seconds(0.1, 86400), RELOADS] = 30
    completing_grace: Annotated[float, _seconds(0, 86400), RELOADS] = 300
    check_every_step: Annotated[bool, _switch, RELOADS] = False
    lock_file: Annotated[Path, Path, RELOADS] = Path("/run/lock/slurm-slingshot.lock")
    state_dir: Annotated[Path | None, Path] = None
    history_days: Annotated[int, _integer(0, 36500), RELOADS] = 400
    admin_comment: Annotated[bool, _switch, RELOADS] = False
    metrics_listen: Annotated[Address | None, parse_address] = None
    slurmrestd_url: Annotated[str | None, parse_url] = None
    slurmrestd_token_file: Annotated[Path | None, Path] = None
    slurm_user: Annotated[str, str] = "root"
    rules: tuple[Rule, ...] = ()  # not a key: the RuleName= lines, in order

    @cached_property
    def rule_index(self) -> RuleIndex:
        """Internal."""
        return RuleIndex(self.rules)

    @cached_property
    def names_users(self) -> bool:
        """Whether a rule needs the name of a job's owner, and not just its uid. Internal."""
        return any(not user.isdecimal() for rule in self.rules for user in rule.users)

    @cached_property
    def for_trial(self) -> "Config":
        """Slurm's own plugin fails steps if the pool is full, so we leave it most. Internal."""
        return replace(self, pool_share=self.pool_share or max(self.pool_size // 10, 1))

    @property
    def management_url(self) -> str | None:
        """Where we call the fabric manager. Tasks are always given `fm_url`."""
        return self.fm_url and (self.fm_mtls_url or self.fm_url)

    @property
    def auth_directory(self) -> Path:
        default = "/etc/fmsim" if self.fm_auth == "BASIC" else "/etc/wlm-client-auth"
        return self.fm_authdir or Path(default)

    @property
    def token_endpoint(self) -> str | None:
        """What fm_authdir's file `endpoint` holds now, if it is used and readable. Internal."""
        if self.fm_url and self.fm_auth == "OAUTH":
            with suppress(OSError):
                return (self.auth_directory / "endpoint").read_text("utf-8-sig", "replace").strip()
        return None

    @property
    def why_disabled(self) -> str | None:
        """Why nothing is granted with these settings, if that is so."""
        if not self.fm_url:
            return "fm_url is not set in slingshot.conf"
        if not self.hwcoll_num_nodes:
            return "hwcoll_num_nodes is unset or 0 in slingshot.conf"
        return None


PARSERS: dict[str, Callable[[str], object]] = {
    key: kind.__metadata__[0] for key, kind in Config.__annotations__.items() if key != "rules"
}
RESTART_KEYS = [key for key in PARSERS if RELOADS not in Config.__annotations__[key].__metadata__]
