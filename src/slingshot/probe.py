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
_BUSY_TRIES = 20
_REPLY_LIMIT = 1 << 20
_TREE_TIMEOUT_US = 20_000_000
_ROOT = re.compile(r"00:00:00:0([0-9A-F]:[0-9A-F]{2}:[0-9A-F]{2})")
_SHORTAGES = {
    "01:": "job quota reached",
    "02:": "the fabric has no address left",
    "03:": "no root available",
}


class ProbeError(SlingshotError):
    """libfabric would have failed here."""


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
    verified if there is neither.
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
    member = _ROOT.fullmatch(root.upper())
    if not member or member[1] not in members:
        raise ProbeError("the fabric manager's reply has no hwRoot that is one of the members")
    return Multicast(address, root)


def delete_multicast(
    environ: Mapping[str, str], id: int, cacert: str | os.PathLike[str] | None = None
) -> None:
    _call(environ, cacert, "DELETE", f"/{id:d}", None)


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
        status, reply = _send(method, url, token, trust, body)
        if status != 409:
            break
    if status in (200, 201):
        return reply
    message = str(reply.get("message") or "").replace(token, "***")[:200]
    words = f": {message!r}" if message else ""
    raise ProbeError(f"{method} {url}: {_reading(status, message)} (HTTP {status}{words})")


def _reading(status: int, message: str) -> str:
    if status == 400:
        return "root in use"
    if status == 409:
        return f"still busy after {_BUSY_TRIES} tries"
    if status == 507 and message[:3] in _SHORTAGES:
        return _SHORTAGES[message[:3]]
    return "server error"


def _send(
    method: str, url: str, token: str, trust: str, body: str | None
) -> tuple[int, dict[str, Any]]:
    received = bytearray()

    def receive(chunk: bytes) -> int:
        received.extend(chunk)
        return len(chunk) if len(received) <= _REPLY_LIMIT else 0

    headers = ["Accept: application/json", "Content-Type: application/json", "Expect:"]
    curl = pycurl.Curl()
    try:
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
        curl.setopt(pycurl.PROXY, "")
        curl.setopt(pycurl.NOSIGNAL, 1)
        curl.setopt(pycurl.TIMEOUT, _TIMEOUT_S)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HTTPHEADER, [*headers, f"Authorization: Bearer {token}"])
        curl.setopt(pycurl.WRITEFUNCTION, receive)
        if body is not None:
            curl.setopt(pycurl.POSTFIELDS, body)
        _set_trust(curl, trust)
        curl.perform()
        status = int(curl.getinfo(pycurl.RESPONSE_CODE))
    except pycurl.error as error:
        too_long = len(received) > _REPLY_LIMIT
        cause = f"the reply is over {_REPLY_LIMIT} bytes" if too_long else error.args[-1]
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
            f"the CA certificate {trust!r} is not visible here, which makes libfabric's join "
            "hang; task_cacert must be yes, no, or a path that every task can read"
        )
