"""--since and --until, and showing a time."""

import argparse
import re
import time
from datetime import datetime

from slingshot.errors import UsageError

_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGO = re.compile(r"(?:now-)?([0-9]{1,5}) ?(min|minutes?|h|hours?|d|days?|w|weeks?)")
_FORMS = "write a date such as 2026-11-01 or 2026-11-01T08:00, or an age such as 12h or 30d"


def add_period(parser: argparse.ArgumentParser, default_since: str) -> None:
    meaning = f"2026-11-01, 2026-11-01T08:00, or an age such as 30d (default: {default_since})"
    parser.add_argument("--since", type=_moment, metavar="TIME", help=meaning)
    meaning = "the period ends before this time (default: now)"
    parser.add_argument("--until", type=_moment, metavar="TIME", help=meaning)


def check_period(since: int | None, until: int | None) -> None:
    if since is not None and until is not None and since >= until:
        problem = f"the period from {shown(since)} to {shown(until)} is empty"
        raise UsageError(problem, remedy="a date alone means the midnight that begins it")


def shown(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _moment(text: str) -> int:
    word, now = text.strip().lower(), int(time.time())
    try:
        if word == "now":
            moment = now
        elif ago := _AGO.fullmatch(word):
            moment = now - int(ago[1]) * _UNITS[ago[2][0]]
        else:
            moment = int(datetime.fromisoformat(word.upper()).timestamp())
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(_FORMS) from None
    # Slurm takes a time in the first days of 1970 for a mistake.
    return max(moment, 10**6 + 1)
