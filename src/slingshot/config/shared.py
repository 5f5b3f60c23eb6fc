"""The settings that all of a cluster's daemons must share, for `doctor` to compare. Internal."""

import hashlib
import json
from dataclasses import fields
from functools import lru_cache

from slingshot.config.rules import Rule
from slingshot.config.settings import Config
from slingshot.text import counted

# They decide what a job gets, or what is deleted. The others may rightly differ by host.
_KEYS = (
    *("fm_url", "task_cacert", "hwcoll_num_nodes", "hwcoll_addrs_per_job"),
    *("hwcoll_max_addrs_per_job", "pool_size", "pool_share", "admin_comment"),
    *("cleanup_period", "completing_grace", "check_every_step"),
)


def shared_settings(config: Config) -> dict[str, object]:
    """Fit for JSON. No value is a secret: fm_url cannot hold a password."""
    settings = {key: getattr(config, key) for key in _KEYS}
    settings["operators"] = ",".join(config.operators) or None
    return settings | {"auth": ",".join(sorted(config.auth)), "rules": _digest(config.rules)}


@lru_cache(maxsize=1)
def _digest(rules: tuple[Rule, ...]) -> str | None:
    """The rules themselves might not fit in a reply."""
    keys = [field.name for field in fields(Rule) if field.compare]
    text = json.dumps([[getattr(rule, key) for key in keys] for rule in rules], default=sorted)
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"{counted(len(rules), 'rule')} with digest {digest}" if rules else None
