"""Compares a running daemon's settings with the file's, and with its peers'. Internal."""

import hashlib
import json
from dataclasses import fields, replace
from functools import lru_cache

from slingshot.config.rules import Rule
from slingshot.config.settings import PARSERS, RESTART_KEYS, Config
from slingshot.text import counted

# They decide what a job gets, or what is deleted. The others may rightly differ by host.
_SHARED_KEYS = (
    *("fm_url", "task_cacert", "hwcoll_num_nodes", "hwcoll_addrs_per_job"),
    *("hwcoll_max_addrs_per_job", "pool_size", "pool_share", "admin_comment"),
    *("cleanup_period", "completing_grace", "check_every_step"),
)


def changed_keys(one: Config, other: Config) -> list[str]:
    return [key for key in PARSERS if getattr(one, key) != getattr(other, key)]


def keep_restart_keys(running: Config, wanted: Config) -> tuple[Config, list[str]]:
    """`wanted` as far as it can apply without a restart, and the keys that have to wait for one."""
    changed = changed_keys(running, wanted)
    # The login for another fabric manager must not be sent to this one.
    moved = "fm_url" in changed or "fm_mtls_url" in changed
    waiting = [key for key in changed if key in RESTART_KEYS or (moved and key.startswith("fm_"))]
    if not waiting:
        return wanted, []
    return replace(wanted, **{key: getattr(running, key) for key in waiting}), waiting


def shared_settings(config: Config) -> dict[str, object]:
    """What all daemons must share, fit for JSON. None is secret: fm_url holds no password."""
    settings = {key: getattr(config, key) for key in _SHARED_KEYS}
    settings["operators"] = ",".join(config.operators) or None
    return settings | {"auth": ",".join(sorted(config.auth)), "rules": _digest(config.rules)}


@lru_cache(maxsize=1)
def _digest(rules: tuple[Rule, ...]) -> str | None:
    """The rules themselves might not fit in a reply."""
    keys = [field.name for field in fields(Rule) if field.compare]
    text = json.dumps([[getattr(rule, key) for key in keys] for rule in rules], default=sorted)
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"{counted(len(rules), 'rule')} with digest {digest}" if rules else None
