"""Creates and deletes a multicast with the requests that libfabric makes from a task."""

import json
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pycurl

from slingshot.errors import SlingshotError

_TIMEOUT_S = 5  # libfabric's own, for each request
_BUSY_PAUSE_S = 0.1
_BUSY_TRIES = 300  # libfabric never gives up, but a test must end
_REPLY_LIMIT = 1 << 20
_TREE_TIMEOUT_US = 20_000_000
_OCTET = r"\s*(?:0[xX])?[0-9A-Fa-f]+"
_ROOT = re.compile(rf"{_OCTET}(?::{_OCTET}){{2,5}}")
_SHORTAGES = {1: "job quota reached", 2: "the fabric has no address left", 3: "no root available"}
# libcurl takes the first of these that is set.
PROXY_VARIABLES = {
    "http": ("http_proxy", "all_proxy", "ALL_PROXY"),
    "https": ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"),
}


class ProbeError(SlingshotError):
    """libfabric would have failed here."""

    status = 0  # of HTTP, if that is the trouble


class Multicast(NamedTuple):
    id: int
    root: str


def create_multicast(
    environ: Mapping[str, str],
    cacert: str | os.PathLike[str] | None = None,
    *,
    macs: Sequence[str] | None = None,
    vni: int = 1,
) -> Multicast:
    """Ask for a tree over `macs`, as X:XX:XX. The default is two made-up addresses.

    `cacert` overrides FI_CXI_COLL_FABRIC_MGR_CACERT. As in libfabric, the server is not
    verified if there is neither, and https_proxy and no_proxy are obeyed: those of `environ`,
    or else this process's.
    """
    members = [mac.upper() for mac in macs or _made_up_macs()]
    request = {
        "macs": members,
        "vni": vni,
        "timeout": _TREE_TIMEOUT_US,
        "jobID": _variable(environ, "FI_CXI_COLL_JOB_ID"),
        "jobStepID": environ.get("FI_CXI_COLL_JOB_STEP_ID", ""),
    }
    reply = _call(environ, cacert, "POST", "", json.dumps(request))
    address, root = reply.get("mcastID"), str(reply.get("hwRoot"))
    if type(address) is not int or not 0 <= address < 8192:
        raise ProbeError("the fabric manager's reply has no mcastID from 0 to 8191")
    if _root_number(root) not in map(_nic_number, members):
        raise ProbeError("the fabric manager's reply has no hwRoot that is one of the members")
    return Multicast(address, root)


def delete_multicast(
    environ: Mapping[str, str], id: int, cacert: str | os.PathLike[str] | None = None
) -> None:
    _call(environ, cacert, "DELETE", f"/{id:d}", None)


def check_reachable(url: str, cacert: str) -> int:
    """Internal. Calls `url` directly and with no token, and returns the HTTP status."""
    return _send("GET", url, None, cacert, None, {})[0]


def _nic_number(mac: str) -> int | None:
    if not re.fullmatch(rf"{_OCTET}(?::{_OCTET})*", mac):
        return None
    return sum(int(octet, 16) << 8 * place for place, octet in enumerate(mac.split(":")[::-1]))


def _root_number(root: str) -> int:
    """libfabric takes any padding and case. Of fewer than six octets it reads the wrong ones."""
    if not (found := _ROOT.match(root)):
        return -1
    octets = found[0].split(":")
    return _nic_number(":".join([*octets, "0", "0", "0"][:6][-len(octets) :])) or 0


def _made_up_macs() -> list[str]:
    # New ones each time, because a member can be the root of only one tree.
    numbers = random.SystemRandom().sample(range(1 << 20), 2)
    return [f"{n >> 16:X}:{n >> 8 & 0xFF:02X}:{n & 0xFF:02X}" for n in numbers]


def _variable(environ: Mapping[str, str], name: str) -> str:
    value = environ.get(name)
    if not value:
        raise ProbeError(f"{name} is not set: this step was given no hardware collectives")
    if not (value.isascii() and value.isprintable()):
        raise ProbeError(f"{name} holds a character that is not printable ASCII")
    return value


def _call(
    environ: Mapping[str, str],
    cacert: str | os.PathLike[str] | None,
    method: str,
    suffix: str,
    body: str | None,
) -> dict[str, Any]:
    url = _variable(environ, "FI_CXI_COLL_FABRIC_MGR_URL") + suffix
    token = _variable(environ, "FI_CXI_COLL_MCAST_TOKEN")
    trust = os.fspath(cacert or environ.get("FI_CXI_COLL_FABRIC_MGR_CACERT", "no"))
    for attempt in range(_BUSY_TRIES):
        if attempt:
            time.sleep(_BUSY_PAUSE_S)
        status, reply = _send(method, url, token, trust, body, {**os.environ, **environ})
        if status != 409:
            break
    if status in (200, 201):
        return reply
    message = str(reply.get("message") or "").replace(token, "***")[:200]
    words = f": {message!r}" if message else ""
    error = ProbeError(f"{method} {url}: {_meaning(status, message)} (HTTP {status}{words})")
    error.status = status
    raise error


def _meaning(status: int, message: str) -> str:
    if status == 400:
        return "root in use"
    if status == 409:
        return f"still busy after {_BUSY_TRIES} tries"
    # libfabric reads the two characters before the first colon.
    if status == 507 and (code := re.match(r"(?:[^:]*[0 ])?([123]):", message)):
        return _SHORTAGES[int(code[1])]
    return "server error"


def _send(
    method: str,
    url: str,
    token: str | None,
    trust: str,
    body: str | None,
    environ: Mapping[str, str],
) -> tuple[int, dict[str, Any]]:
    received = bytearray()

    def receive(chunk: bytes) -> int:
        received.extend(chunk)
        return len(chunk) if len(received) <= _REPLY_LIMIT else 0

    headers = ["Accept: application/json", "Content-Type: application/json", "Expect:"]
    headers += [f"Authorization: Bearer {token}"] if token else []
    proxy = next(filter(environ.get, PROXY_VARIABLES.get(url.partition(":")[0], ())), "")
    curl = pycurl.Curl()
    try:
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
        curl.setopt(pycurl.PROXY, os.fsencode(environ.get(proxy, "")))
        exempt = environ.get("no_proxy") or environ.get("NO_PROXY", "")
        curl.setopt(pycurl.NOPROXY, os.fsencode(exempt))
        curl.setopt(pycurl.NOSIGNAL, 1)
        curl.setopt(pycurl.TIMEOUT, _TIMEOUT_S)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HTTPHEADER, headers)
        curl.setopt(pycurl.WRITEFUNCTION, receive)
        if body is not None:
            curl.setopt(pycurl.POSTFIELDS, body)
        _set_trust(curl, trust)
        curl.perform()
        status = int(curl.getinfo(pycurl.RESPONSE_CODE))
    except pycurl.error as error:
        too_long = len(received) > _REPLY_LIMIT
        cause = f"the reply is over {_REPLY_LIMIT} bytes" if too_long else error.args[-1]
        if proxy:  # its value may hold a password
            cause += f" ({proxy} is set, and libfabric uses it unless no_proxy names the host)"
        raise ProbeError(f"{method} {url}: {cause}") from None
    finally:
        curl.close()
    try:
        reply = json.loads(received)
    except (ValueError, RecursionError):
        reply = None
    return status, reply if isinstance(reply, dict) else {}


def _set_trust(curl: pycurl.Curl, trust: str) -> None:
    if trust == "yes":
        return
    if trust == "no":
        curl.setopt(pycurl.SSL_VERIFYPEER, 0)
        curl.setopt(pycurl.SSL_VERIFYHOST, 0)
    elif os.path.isdir(trust):
        curl.setopt(pycurl.CAPATH, os.fsencode(trust))
    elif os.path.isfile(trust):
        curl.setopt(pycurl.CAINFO, os.fsencode(trust))
    else:
        raise ProbeError(
            f"the CA certificate {trust!r} is not visible here, which makes libfabric's join hang",
            remedy="set task_cacert to yes or to a path that every task can read, or leave it out",
        )
