"""What each of the test's tasks runs, and its report. It needs a shell, coreutils and grep."""

from typing import NamedTuple

from slingshot.errors import SlingshotError
from slingshot.model import VARIABLES

TOKEN = "FI_CXI_COLL_MCAST_TOKEN"
CACERT = "FI_CXI_COLL_FABRIC_MGR_CACERT"
MARK = "slingshot-verify"
# With this in a step's environment, the plugin on each node describes itself in SLINGSHOT_PLUGIN.
ASK_PLUGIN = {"SLINGSHOT_SHOW_PLUGIN": "1"}

_REPORTED = (*VARIABLES, CACERT)
_FORMAT = r"\t%s" * (5 + len(_REPORTED)) + r"\n"
_VALUES = " ".join(f'"${name}"' for name in _REPORTED)
# $1 is the plugin's file and $2 is task_cacert. It prints one line, with the token's digest in its
# place, and lasts until stdin closes. printf is built in, so the token is on no command line.
SCRIPT = rf"""
PATH=/usr/bin:/bin:$PATH
# Root can read anything, so go by the modes of the files and of every folder above them.
closed_to_users() (
    [ ! -d "$1" ] || set -- "$1"/*.[0-9]
    IFS='
'
    set -f
    stat -Lc %A -- $(for path in "$@" $(readlink -f -- "$@"); do
        while [ "$path" ]; do printf '%s\n' "$path"; path=${{path%/*}}; done
    done | sort -u) 2>&1 | grep -qv '^-......r..$\|^d........[xt]$'
)
closed= marks=absent
case $2 in /*) ! closed_to_users "$2" || closed=yes;; esac
if [ -z "$SLINGSHOT_PLUGIN" ] && [ -e "$1" ]; then
    marks=$(grep -aos 'slingshot-[a-z-]*=[0-9][0-9A-Za-z.+]*' "$1" | tr '\n' ' ')
fi
[ -z "${TOKEN}" ] || {TOKEN}=$(printf %s "${TOKEN}" | sha256sum | cut -c1-64)
printf '{MARK}{_FORMAT}' "$SLURMD_NODENAME" "$SLURM_STEP_ID" "$closed" \
    "$SLINGSHOT_PLUGIN" "$marks" {_VALUES}
exec cat >/dev/null
"""


class Task(NamedTuple):
    node: str
    step: str
    cacert_unreadable: bool  # by ordinary users
    plugin: list[str]  # the loaded plugin's version and arguments; empty if none has told
    file_marks: dict[str, str] | None  # what the file of one that has not says; None without a file
    variables: dict[str, str]  # "" for one that is not set; the token's SHA-256 for the token


def tasks_in(output: str) -> list[Task]:
    whole_lines = output.split("\n")[:-1]
    return [_task(line.partition(f"{MARK}\t")[2]) for line in whole_lines if f"{MARK}\t" in line]


def _task(line: str) -> Task:
    fields = line.split("\t")
    if len(fields) != 5 + len(_REPORTED):
        raise SlingshotError("a task's report is garbled")
    node, step, closed, plugin, marks, *values = fields
    found = None if marks == "absent" else dict(m.partition("=")[::2] for m in marks.split())
    variables = dict(zip(_REPORTED, values, strict=True))
    return Task(node, step, bool(closed), plugin.split(), found, variables)
