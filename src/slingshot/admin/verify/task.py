"""What each of the test's tasks runs, and its report. It needs a shell, coreutils and grep.

It calls the daemons with bash and the fabric manager with curl, and says so if it lacks those.
"""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from slingshot.config import Config
from slingshot.errors import SlingshotError
from slingshot.fabric.replies import MULTICASTS_PATH
from slingshot.model import VARIABLES
from slingshot.probe import PROXY_VARIABLES
from slingshot.slurm.plugstack import INHERITED_WAIT

TOKEN = "FI_CXI_COLL_MCAST_TOKEN"
URL = "FI_CXI_COLL_FABRIC_MGR_URL"
CACERT = "FI_CXI_COLL_FABRIC_MGR_CACERT"
MARK = "slingshot-verify"
NO_BASH = "no bash"

_REPORTED = (*VARIABLES, CACERT)
_FORMAT = r"\t%s" * (8 + len(_REPORTED)) + r"\n"
_VALUES = " ".join(f'"${name}"' for name in _REPORTED)
# It takes `arguments_for`, or none. It prints one line, with the token's digest in its place, and
# lasts until stdin closes. printf is built in, so the token is on no command line.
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
# Connects to host $1 at port $2, and runs $3. Prints only the cause of a failure.
call() {{
    said=$(timeout 5 bash -c 'exec 3<>"/dev/tcp/$0/$1" && '"$3" "$1" "$2" 2>&1)
    case $? in
    0) ;;
    124) echo timed out;;
    126 | 127) echo {NO_BASH};;
    *) said=$(echo "${{said:-something else answers}}" | head -n1); echo "${{said##*: }}";;
    esac
}}
closed= marks=absent daemons= fm= proxy= servers=$3
case $2 in /*) ! closed_to_users "$2" || closed=yes;; esac
if [ -z "$SLINGSHOT_PLUGIN" ] && [ -e "$1" ]; then
    marks=$(grep -aos 'slingshot-[a-z-]*=[0-9][0-9A-Za-z.+]*' "$1" | tr '\n' ' ')
    marks="$marks host=$(uname -m) header=$(od -An -vtx1 -N20 "$1" 2>/dev/null | tr -d ' \n')"
fi
set -f
if [ "$4" ]; then
    for word in $SLINGSHOT_PLUGIN; do case $word in server=*) servers=${{word#*=}};; esac; done
    # A daemon turns an overlong request away with a "!", and logs nothing.
    greet='printf "\377\377\377\377" >&3 && [ "$(head -c5 <&3 | tail -c1)" = ! ]'
    for server in $(echo "$servers" | tr ',\r' '  '); do
        host=$(echo "${{server%:*}}" | tr -d '[]')
        daemons="$daemons$server $(call "$host" "${{server##*:}}" "$greet")|"
    done
    for name in $7; do [ -z "$(printenv $name)" ] || proxy=${{proxy:-$name}}; done
    # As libfabric's libcurl does, with its time limit. Many call at once, so one may time out.
    unset CURL_CA_BUNDLE SSL_CERT_FILE SSL_CERT_DIR
    case $2 in '') trust=-k ca=;; yes) trust= ca=;; *) trust=--cacert ca=$2;; esac
    [ ! -d "$2" ] || trust=--capath
    for try in 1 2; do
        fm=$(curl -qgs -m5 -o /dev/null -w '%{{http_code}}' $trust ${{ca:+"$ca"}} "$4" 2>/dev/null)
        fm="$? $fm"
        [ "${{fm% *}}" = 28 ] || break
    done
    case $fm$proxy in 12[67]' ') fm=$fm$(call "$5" "$6" :);; esac
fi
[ -z "${TOKEN}" ] || {TOKEN}=$(printf %s "${TOKEN}" | sha256sum | cut -c1-64)
printf '{MARK}{_FORMAT}' "$SLURMD_NODENAME" "$SLURM_STEP_ID" "$closed" \
    "$SLINGSHOT_PLUGIN" "$marks" "$daemons" "$fm" "$proxy" {_VALUES}
exec cat >/dev/null
"""
# Runs its arguments, an srun, without what the enclosing step would pass on to that.
RELAUNCH = r"""
unset $(env | grep -o '^_\?SLURM_\w*' | grep -v '^SLURM_\(CONF\|SACK\|CLUSTER_NAME\|SPANK\)')
PATH=$PATH:/usr/bin:/bin exec "$@"
"""


class Task(NamedTuple):
    node: str
    step: str
    cacert_unreadable: bool  # by ordinary users
    plugin: list[str]  # the loaded plugin's version and arguments; empty if none has told
    file_marks: dict[str, str] | None  # what the file of one that has not says; None without a file
    daemons: dict[str, str]  # why each server of its plugin's line is out of reach, or ""
    fm: str  # curl's exit status, then the HTTP status or, without curl, why it cannot connect
    proxy: str  # the variable that names a proxy for the fabric manager, if any does
    variables: dict[str, str]  # "" for one that is not set; the token's SHA-256 for the token


def arguments_for(plugin: str, servers: str, config: Config) -> list[str]:
    """`servers` are for a node whose plugin names none."""
    url = urlsplit(f"{config.fm_url}{MULTICASTS_PATH}")
    port = url.port or (443 if url.scheme == "https" else 80)
    fm = url.geturl(), url.hostname or "", str(port), " ".join(PROXY_VARIABLES[url.scheme])
    return [plugin, config.task_cacert or "", servers, *fm]


def step_environment() -> dict[str, str]:
    # A job's tasks inherit the proxies of whoever submits it.
    proxies = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}
    # The first makes each node's plugin describe itself in SLINGSHOT_PLUGIN. The second has trouble
    # reported, not waited out; an older plugin would reject --hwcoll-wait.
    return {"SLINGSHOT_SHOW_PLUGIN": "1", INHERITED_WAIT: "0", **proxies}


def tasks_in(output: str) -> list[Task]:
    whole_lines = output.split("\n")[:-1]
    return [_task(line.partition(f"{MARK}\t")[2]) for line in whole_lines if f"{MARK}\t" in line]


def _task(line: str) -> Task:
    fields = line.split("\t")
    if len(fields) != 8 + len(_REPORTED):
        raise SlingshotError("a task's report is garbled")
    node, step, closed, plugin, marks, calls, fm, proxy, *values = fields
    found = None if marks == "absent" else dict(m.partition("=")[::2] for m in marks.split())
    variables = dict(zip(_REPORTED, values, strict=True))
    daemons = dict(call.partition(" ")[::2] for call in calls.split("|")[:-1])
    return Task(node, step, bool(closed), plugin.split(), found, daemons, fm, proxy, variables)
