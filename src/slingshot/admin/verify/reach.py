"""Judges by its task's report whether each node reaches the daemons and the fabric manager."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from slingshot.admin import task_url
from slingshot.admin.verify.plugins import Fault, Kind
from slingshot.admin.verify.task import NO_BASH, Task
from slingshot.config import Config
from slingshot.text import printable

_ROUTE = "check that the name resolves there, and that a route and the firewalls let it through"
_TLS = "fm_url must be an address of the fabric manager that asks for no client certificate"
_TRUST = "task_cacert must hold the CA of the fabric manager's certificate, which must name fm_url"
# By curl's exit status. Its own words may quote a proxy's password.
_CURL = {
    "5": ("the proxy's name is unknown", _ROUTE),
    "6": ("the name is unknown", _ROUTE),
    "7": ("cannot connect", _ROUTE),
    "28": ("timed out", _ROUTE),
    "35": ("the TLS handshake failed", _TLS),
    "56": ("the connection was broken off", _TLS),
    "60": ("its certificate is not trusted", _TRUST),
    "77": ("task_cacert holds no certificate", _TRUST),
}


def nodes_by_fault(tasks: Iterable[Task], config: Config) -> dict[Fault, list[str]]:
    found = defaultdict[Fault, list[str]](list)
    for task in tasks:
        for fault in *_daemon_faults(task), *_fm_faults(task, config):
            found[fault].append(task.node)
    return dict(sorted(found.items()))


def answers(tasks: Iterable[Task]) -> str:
    """What the fabric manager said to those that reached it."""
    statuses = sorted({task.fm[2:] for task in tasks if task.fm.startswith("0 ")})
    return f" (HTTP {', '.join(statuses)} to a GET with no token)" if statuses else ""


def _daemon_faults(task: Task) -> Iterator[Fault]:
    has_other = not all(task.daemons.values())
    for server, cause in task.daemons.items():
        where = f"{'one daemon of several,' if has_other else 'the daemon'} at {printable(server)}"
        if cause == NO_BASH:
            detail = f"the way to {where} is untested, for lack of bash"
            yield Fault(Kind.UNCHECKED, detail, "install bash there", still_works=True)
        elif cause:
            detail = f"cannot reach {where} ({printable(cause)})"
            remedy = f"{_ROUTE}, and that `listen` in slingshot.conf covers that address"
            yield Fault(Kind.DOUBTFUL if has_other else Kind.NO_DAEMON, detail, remedy, has_other)


def _fm_faults(task: Task, config: Config) -> Iterator[Fault]:
    where, get_curl = f"the fabric manager at {config.fm_url}", "install curl there"
    status, _, answer = task.fm.partition(" ")
    has_curl = status not in ("126", "127")
    if task.cacert_unreadable:
        remedy = "put it there, open to all users; a folder needs the links of `openssl rehash`"
        yield Fault(Kind.UNREADABLE_CA, f"{config.task_cacert} (task_cacert) is unreadable", remedy)
    elif not has_curl and (task.proxy or answer == NO_BASH):
        detail = f"the way to {where} is untested, for lack of curl"
        yield Fault(Kind.UNCHECKED, detail, get_curl, still_works=True)
    elif not has_curl and not answer:
        detail = f"{where} takes a connection, but TLS and HTTP are untested, for lack of curl"
        yield Fault(Kind.DOUBTFUL, detail, get_curl, still_works=True)
    elif status != "0" or task_url.is_error(int(answer)):
        cause, remedy = _CURL.get(status, (f"curl's error {status}", "check fm_url"))
        if not has_curl:
            cause, remedy = answer, _ROUTE
        elif status == "0":
            cause, remedy = f"HTTP {answer}", task_url.CHECK_SERVER
        if task.proxy:
            cause += f"; {task.proxy} is set"
            remedy = f"libfabric obeys it: name the host in no_proxy, or unset it; else {remedy}"
        yield Fault(Kind.NO_FM, f"cannot reach {where} ({printable(cause)})", remedy)
    elif task_url.is_astray(int(answer)):
        remedy = f"{task_url.CHECK_PATH}; `verify --multicast` settles it"
        detail = f"{where} answers HTTP {answer}, {task_url.DOUBT},"
        yield Fault(Kind.DOUBTFUL, detail, remedy, still_works=True)
