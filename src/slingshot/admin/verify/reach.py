"""Judges by its task's report whether each node reaches the daemons and the fabric manager."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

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
# A proxy or a gateway says these. Any other status will do, as the request has no token.
_NOT_PASSED_ON = "407", "502", "503", "504"


def nodes_by_fault(tasks: Iterable[Task], config: Config) -> dict[Fault, list[str]]:
    found = defaultdict[Fault, list[str]](list)
    for task in tasks:
        for fault in *_daemon_faults(task), *_fm_faults(task, config):
            found[fault].append(task.node)
    return dict(sorted(found.items()))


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
    elif status != "0" or answer in _NOT_PASSED_ON:
        cause, remedy = _CURL.get(status, (f"curl's error {status}", "check fm_url"))
        if not has_curl:
            cause, remedy = answer, _ROUTE
        elif status == "0":
            cause, remedy = f"HTTP {answer}", "check the gateway in front of the fabric manager"
        if task.proxy:
            cause += f"; {task.proxy} is set"
            remedy = f"libfabric obeys it: name the host in no_proxy, or unset it; else {remedy}"
        yield Fault(Kind.NO_FM, f"cannot reach {where} ({printable(cause)})", remedy)
