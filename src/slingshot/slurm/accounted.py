"""What sacct shows of one job and its steps. That may be nothing: accounting is optional."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slingshot.slurm.framing import new_mark
from slingshot.slurm.node_counts import NODE_COUNT, node_count
from slingshot.slurm.run import glance

PATIENCE_SECONDS = 2
# A row begins with a marked time, and only its last field is a user's text. Without a
# width, sacct cuts the mark short.
_FIELDS = "Submit%40,Start%40,End%40,JobIDRaw,JobID,UID,NNodes,NodeList,SubmitLine"
_ROW = re.compile(
    r"([0-9]+)\|([^|]*)\|([^|]*)\|([0-9]+)(?:\.([0-9]+))?(?:\+[0-9]+)?\|([0-9]+)([^|]*)"
    rf"\|([0-9]*)\|({NODE_COUNT})\|([^|]*)\|(.*)",
    re.DOTALL,
)


class Entry(NamedTuple):
    """A job, a component of one, or a step of srun's."""

    job: int  # the raw id, or the leader's
    part: int  # the raw id
    step: int | None
    element: str | None  # such as 44_3
    owner: int | None  # None for a step
    nodes: int
    submitted: int
    started: int | None
    ended: int | None
    command: str


def accounted(job: str, *options: str) -> Iterator[Entry]:
    """Also lists the other components of a leader, and all elements for an array's own id."""
    mark = new_mark()
    argv = "sacct", "--local", "--noheader", "--parsable2", f"--format={_FIELDS}", f"--jobs={job}"
    text = glance(*argv, *options, seconds=PATIENCE_SECONDS, SLURM_TIME_FORMAT=f"%s{mark}")
    for printed in re.split(f"\n(?=[0-9]+{mark})", text):
        if row := _ROW.fullmatch(printed.replace(mark, "")):
            submitted, started, ended, raw, step, first, rest, uid, *more = row.groups()
            nodes, node_list, command = more
            yield Entry(
                int(first if rest.startswith("+") else raw),
                int(raw),
                _number(step),
                first + rest if re.fullmatch("_[0-9]+", rest) else None,
                _number(uid),
                node_count(nodes),
                int(submitted),
                # A job that is cancelled in the queue may have its end as its start.
                None if node_list == "None assigned" else _number(started),
                _number(ended),
                command,
            )


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
