"""Judges the plugin's arguments as csrc/spank/settings.c does. A test holds the two together."""

import os
import re
from collections.abc import Callable, Sequence

from slingshot.logs import printable
from slingshot.model import MAX_ID

_SERVER = re.compile(r"(?:[\w.-]{1,255}|\[[\w.:%-]{1,255}\]):([0-9]+)", re.ASCII)
_MAX_SERVERS = 8


def _within(text: str, low: int, high: int) -> bool:
    return bool(re.fullmatch(r"0{0,255}[0-9]{1,10}", text)) and low <= int(text) <= high


def _are_servers(text: str) -> bool:
    matches = [_SERVER.fullmatch(part) for part in text.split(",")]
    return len(matches) <= _MAX_SERVERS and all(m and _within(m[1], 1, 65535) for m in matches)


_RULES: dict[str, tuple[Callable[[str], bool], str]] = {
    "server": (_are_servers, f"up to {_MAX_SERVERS} of HOST:PORT, separated by commas"),
    "min_nodes": (lambda text: _within(text, 1, MAX_ID), "a number of nodes, 1 or more"),
    "munge_socket": (
        lambda text: text.startswith("/") and len(os.fsencode(text)) <= 107,
        "an absolute path of at most 107 bytes",
    ),
    "timeout_ms": (lambda text: _within(text, 1, 600_000), "milliseconds, from 1 to 600000"),
    "default": (lambda text: text in ("auto", "off"), "auto or off"),
    "daemon_user": (
        lambda text: 0 < len(os.fsencode(text)) <= 255 and text.isprintable(),
        "a user's name or uid",
    ),
}


def problems(words: Sequence[str]) -> list[tuple[str, str]]:
    """What the plugin would reject, each with its remedy."""
    found, seen = [], set()
    for word in words:
        key, equals, value = word.partition("=")
        bad = f'bad argument "{printable(word, 100)}"'
        if not equals or key not in _RULES:
            found.append((bad, f"use only {', '.join(f'{key}=' for key in _RULES)}"))
        elif key in seen:
            found.append((bad, f"give {key}= only once"))
        elif not _RULES[key][0](value):
            found.append((bad, f"give {key}= {_RULES[key][1]}"))
        seen.add(key)
    if "server" not in seen:
        found.append(("missing argument server=", "add server=HOST:PORT, naming the daemon"))
    return found
