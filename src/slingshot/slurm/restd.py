"""Job state from slurmrestd, for a daemon that runs away from the controller.

slurmrestd lists no steps, so addresses of a step whose srun was killed wait for the job's end.
"""

import base64
import json
import math
import pwd
import re
import ssl
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import requests

from slingshot.config import Config
from slingshot.errors import SlurmError, SlurmSetupError
from slingshot.model import (
    FINISHED_STATES,
    FIRST_FEDERATED_ID,
    HOLDING_STATES,
    KNOWN_STATES,
    PENDING_STATES,
    Cluster,
    Component,
)
from slingshot.native.rest import host_of
from slingshot.slurm.licences import is_our_licence, licences_held
from slingshot.slurm.listing import BadRow, unsigned
from slingshot.slurm.run import TIMEOUT_SECONDS
from slingshot.slurm.source import Slurm, checked_cluster_name, locate_controllers, other_cluster
from slingshot.text import printable

MAX_REPLY_BYTES = 2**30
_OLDEST_VERSION = 38
_AUTHENTICATION_ERROR = 1007
_INVALID_JOB_ID = 2017
_NO_VALUE = 0xFFFFFFFE
_MALFORMED = AttributeError, KeyError, OverflowError, TypeError, ValueError
# Flags that slurmrestd lists beside the state, and that squeue does not show.
_SIDE_FLAGS = frozenset({"LAUNCH_FAILED", "UPDATE_DB", "RECONFIG_FAIL", "POWER_UP_NODE"})


class SlurmRestd(Slurm):
    lists_steps = False

    def __init__(self, config: Config) -> None:
        super().__init__()
        assert config.slurmrestd_url
        assert config.slurmrestd_token_file
        self._url = config.slurmrestd_url
        self._token_file = config.slurmrestd_token_file
        self._slurm_user = config.slurm_user
        self._peer = f"slurmrestd at {host_of(self._url)}"
        self._version: str | None = None
        self._controllers: dict[str, str] = {}  # read once, since a dead backup makes that slow

    def get(self, route: str, *, unknown_job_is_empty: bool = False) -> dict[str, Any]:
        """The document at /slurm/VERSION/`route`, if it reports no error."""
        version = self._version = self._version or self._find_version()
        status, document = self._request(f"/slurm/{version}/{route}")
        errors = document.get("errors")
        if not isinstance(errors, list):
            self._version = None  # an upgrade may have dropped it
            raise SlurmError(f"{self._peer} answered {route} of API {version} with HTTP {status}")
        if unknown_job_is_empty and errors and all(_is(_INVALID_JOB_ID, e) for e in errors):
            return {"jobs": []}
        if any(_is(_AUTHENTICATION_ERROR, error) for error in errors):
            raise self._rejected(status)
        if status != 200 or errors:
            raise SlurmError(f"{self._peer} answered HTTP {status}: {printable(_words(errors))}")
        return document

    def start_time(self, job: int) -> int | None:
        route = f"job/{job}" if job < FIRST_FEDERATED_ID else "jobs"
        with self._reading():
            rows = self.get(route, unknown_job_is_empty=True)["jobs"]
            starts = [_number(row["start_time"]) for row in rows if unsigned(row["job_id"]) == job]
        return max(starts, default=0) or None

    def _read_cluster(self) -> Cluster:
        with self._reading():
            # Unlike ping, diag makes slurmctld check the token.
            name = self.get("diag").get("meta", {}).get("slurm", {}).get("cluster")
            if not name:
                name = self._cluster_named_in(self.get("jobs")["jobs"])
        if not isinstance(name, str):
            raise SlurmError(f"{self._peer} will not name its cluster until it has a job to list")
        admins = {0}
        with suppress(KeyError):
            admins.add(pwd.getpwnam(self._slurm_user).pw_uid)
        self._controllers = self._controllers or self._read_controllers()
        return Cluster(
            checked_cluster_name(name),
            frozenset(admins),
            source="slurmrestd",
            controllers=self._controllers,
            kill_seconds=math.inf,  # it does not show KillWait
        )

    def _read_controllers(self) -> dict[str, str]:
        """It does not show their port, so its own stands in."""
        with self._reading():
            hosts = [str(ping["hostname"]) for ping in self.get("ping")["pings"]]
        return locate_controllers(hosts, urlsplit(self._url).port or "")

    def _cluster_named_in(self, jobs: list[Any]) -> str | None:
        """Before Slurm 23.11, only jobs name the cluster."""
        listed = (job.get("cluster") for job in jobs if isinstance(job, dict))
        names = {name.lower() for name in listed if name and isinstance(name, str)}
        known = self.known_cluster.name if self.known_cluster else None
        if not names or known in names:
            return known
        if len(names) > 1:
            shown = printable(", ".join(sorted(names)))
            raise SlurmError(f"{self._peer} lists jobs of {shown}, and does not say which is ours")
        return names.pop()

    def _read_licences(self) -> int:
        with self._reading():
            totals = {one["LicenseName"]: one["Total"] for one in self.get("licenses")["licenses"]}
            return sum(int(total) for name, total in totals.items() if is_our_licence(name))

    def _read_components(self, ids: Collection[int]) -> list[Component | BadRow]:
        cluster = self.cluster().name
        if len(ids) == 1 and max(ids) < FIRST_FEDERATED_ID:
            document = self.get(f"job/{max(ids)}", unknown_job_is_empty=True)
        else:
            document = self.get("jobs")
        with self._reading():
            home = (document.get("meta", {}).get("slurm", {}).get("cluster") or cluster).lower()
        if home != cluster:
            raise other_cluster(home, cluster)
        if not isinstance(document.get("jobs"), list):
            raise self._unreadable()
        return [self._row(job, cluster) for job in document["jobs"]]

    def _row(self, job: Any, cluster: str) -> Component | BadRow:
        try:
            if job["cluster"].lower() == cluster:
                return _component(job)
            row = BadRow(other_cluster(job["cluster"], cluster))
        except _MALFORMED:
            row = BadRow(self._unreadable("a job"))
        with suppress(*_MALFORMED):
            row = row._replace(id=unsigned(job["job_id"]))
            row = row._replace(leader=_leader(job))
        return row

    def _find_version(self) -> str:
        status, document = self._request("/openapi/v3")
        paths = " ".join(document["paths"]) if isinstance(document.get("paths"), dict) else ""
        offered = set(map(int, re.findall(r"/slurm/v0\.0\.([0-9]+)/jobs\b", paths)))
        newest = max(offered, default=0)
        if newest == 39 and 38 in offered:
            return "v0.0.38"  # on Slurm 23.02, v0.0.39 fails every request while slurmdbd is down
        if newest < _OLDEST_VERSION:
            # A proxy answers 5xx while slurmrestd restarts behind it.
            kind = SlurmError if status >= 500 or status == 429 else SlurmSetupError
            raise kind(
                f"{self._peer} offers no job API of v0.0.{_OLDEST_VERSION} or later (HTTP "
                f"{status})",
                remedy="check slurmrestd_url, and slurmrestd's -s option",
            )
        return f"v0.0.{newest}"

    def _request(self, path: str) -> tuple[int, dict[str, Any]]:
        headers = self._credentials()
        body = bytearray()
        try:
            with requests.Session() as session:
                session.trust_env = False
                response = session.get(
                    self._url + path,
                    headers=headers,
                    timeout=TIMEOUT_SECONDS,
                    allow_redirects=False,
                    stream=True,
                    verify=_system_trust(),
                )
                for chunk in response.iter_content(2**16):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise SlurmError(f"{self._peer} sent more than {MAX_REPLY_BYTES >> 30} GiB")
        except OSError as error:
            raise SlurmError(f"cannot ask {self._peer}: {_root_cause(error)}") from None
        if response.status_code in (401, 403, 511):
            raise self._rejected(response.status_code)
        try:
            document = json.loads(body.decode(errors="replace"), strict=False)
        except (ValueError, RecursionError):
            document = None
        return response.status_code, document if isinstance(document, dict) else {}

    def _credentials(self) -> dict[str, str]:
        try:
            text = self._token_file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise SlurmSetupError(f"cannot read {self._token_file}: {error.strerror}") from None
        token = text.strip().removeprefix("SLURM_JWT=")
        user = _token_user(token)
        if not user:
            raise SlurmSetupError(
                f"{self._token_file} holds no JWT", remedy="fill it from `scontrol token`"
            )
        if user not in ("root", self._slurm_user):
            raise SlurmSetupError(
                f"the token in {self._token_file} is for {printable(user)}, who may not see all "
                "jobs",
                remedy="use root's, or SlurmUser's and name that user in slurm_user",
            )
        return {"X-SLURM-USER-NAME": user, "X-SLURM-USER-TOKEN": token}

    def _rejected(self, status: int) -> SlurmSetupError:
        return SlurmSetupError(
            f"{self._peer} rejected our token (HTTP {status})",
            remedy=f"put a new one from `scontrol token` in {self._token_file}",
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _MALFORMED:
            raise self._unreadable() from None

    def _unreadable(self, what: str = "a reply") -> SlurmError:
        return SlurmError(f"{self._peer} sent {what} of API {self._version} that we cannot read")


def _component(job: dict[str, Any]) -> Component:
    end = _number(job["end_time"])
    state, restarts = _state(job["job_state"]), int(job["restart_cnt"])
    given = _text(job, "licenses_allocated") if "licenses_allocated" in job else None  # v0.0.43
    return Component(
        id=unsigned(job["job_id"]),
        leader=_leader(job),
        owner=unsigned(job["user_id"]),
        state=state,
        nodes=_number(job["node_count"]),
        restarts=restarts,
        end_time=end if end not in (0, _number(job.get("suspend_time"))) else None,
        licences=licences_held(job.get("licenses") or "", given, state, restarts),
        heterogeneous=bool(_number(job["het_job_id"])),
        partition=_text(job, "partition"),
        qos=_text(job, "qos"),
        account=_text(job, "account"),
        user=_text(job, "user_name"),
        submitted=_number(job.get("submit_time")),
    )


def _text(job: dict[str, Any], key: str) -> str:
    if not isinstance(text := job.get(key) or "", str):
        raise TypeError(key)
    return text


def _leader(job: dict[str, Any]) -> int:
    return _number(job["het_job_id"]) or unsigned(job["job_id"])


def _token_user(token: str) -> str | None:
    """Whom the token claims to be for. slurmctld checks the signature."""
    match = re.fullmatch(r"[\w-]+\.([\w-]+)\.[\w-]+", token, re.ASCII)
    try:
        claims = json.loads(base64.urlsafe_b64decode(match[1] + "==")) if match else {}
        return str(claims.get("sun") or claims.get("username") or "")
    except (AttributeError, ValueError):
        return None


def _system_trust() -> str | bool:
    """The site's CAs are in the system's store, not in the bundle that `requests` brings."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True


def _number(value: Any) -> int:
    """From v0.0.39 on, a number that may be unset comes wrapped in an object."""
    if isinstance(value, dict):
        value = value["number"] if value["set"] else 0
    return unsigned(value or 0) if (value or 0) < _NO_VALUE else 0


def _state(value: str | list[str]) -> str:
    """Reduces a base state and its flags to the one that is safest to go by."""
    names = {value} if isinstance(value, str) else set(value) - _SIDE_FLAGS
    unknown = names - KNOWN_STATES
    for group in unknown, {"COMPLETING"}, HOLDING_STATES, PENDING_STATES, FINISHED_STATES:
        if matching := names & group:
            return printable(min(matching), 40)
    raise ValueError("a job has no state")


def _is(code: int, error: Any) -> bool:
    return isinstance(error, dict) and code in map(error.get, ("error_number", "error_code"))


def _words(errors: list[Any]) -> str:
    keys = "error", "description"
    return "; ".join(str(e[key]) for e in errors if isinstance(e, dict) for key in keys if key in e)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return printable(getattr(error, "strerror", None) or str(error))
