"""What a reload may change in the settings of a running service. Internal."""

from dataclasses import replace

from slingshot.config.settings import PARSERS, RESTART_KEYS, Config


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
