"""Reads the times and lengths of time in sacct's rows. Each function raises ValueError."""

import re
import time
from contextlib import suppress
from datetime import datetime

from slingshot.text import printable

_NO_TIME = {"unknown", "none", "nan", "nat", ""}
_DATE_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}.*")
# pandas saves whole numbers with ".0" if their column has a gap.
_EPOCH = re.compile(r"([0-9]{9,10})(?:\.0+)?")
_ELAPSED = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,5}):([0-9]{2}):([0-9]{2})|([0-9]{1,9})(?:\.0+)?")
_WITHIN_HOUR = {f":{second // 60:02}:{second % 60:02}": second for second in range(3600)}


class Clock:
    """A time without a zone is local, as sacct prints it."""

    def __init__(self) -> None:
        self._hours: dict[str, int] = {}  # the start of each that no change of the clocks touches
        self.zone: str | None = None  # its name, once a local time has been read

    def usual(self, text: str) -> int | None:
        """A quick answer for most times, or None."""
        if len(text) == 10 and text.isdecimal():
            return int(text)
        try:
            return self._hours[text[:13]] + _WITHIN_HOUR[text[13:]]
        except KeyError:
            return None

    def moments(self, column: str, text: str) -> list[int]:
        """What the text can mean: nothing if it is not set, and two times as the clocks change."""
        if (usual := self.usual(text)) is not None:
            return [usual]
        if epoch := _EPOCH.fullmatch(text):
            return [int(epoch[1])]
        if text.lower() in _NO_TIME:
            return []
        with suppress(ValueError, OverflowError):
            if _DATE_AND_TIME.fullmatch(text):
                if not datetime.fromisoformat(text).tzinfo:
                    self.zone = "/".join(dict.fromkeys(time.tzname))
                if (hour := text[:13]) not in self._hours:
                    ends = [*_local(hour), *_local(f"{hour}:59:59")]
                    if ends == [ends[0], ends[0] + 3599]:
                        self._hours[hour] = ends[0]
                return _local(text)
        forms = "like 2026-01-31T08:00:00 nor seconds since 1970"
        raise ValueError(f'the {column} "{printable(text, 40)}" is neither {forms}')


def _local(text: str) -> list[int]:
    moment = datetime.fromisoformat(text)
    return sorted({int(moment.timestamp()), int(moment.replace(fold=1).timestamp())})


def elapsed_seconds(text: str) -> int:
    if not (match := _ELAPSED.fullmatch(text.strip())):
        raise ValueError(f'the Elapsed "{printable(text, 40)}" is not like 1-02:30:00')
    days, hours, minutes, seconds, raw = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds + raw
