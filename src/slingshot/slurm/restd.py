"""Job state from slurmrestd, for a daemon that runs away from the controller.

slurmrestd lists no steps, so addresses of a step whose srun was killed wait for the job's end.
"""

import base64
import contextlib
import json
import pwd
import re
import ssl
from collections.abc import Collection
from typing import Any

import requests

from slingshot.config import Config
from slingshot.errors import SlurmError
from slingshot.logs import printable
from slingshot.model import LICENCE, Cluster, Component
from slingshot.native.rest import host_of
from slingshot.policy import FINISHED_STATES, HOLDING_STATES, PENDING_STATES
from slingshot.slurm.run import TIMEOUT_SECONDS
from slingshot.slurm.source import Slurm, checked_cluster_name, holds_licence

MAX_REPLY_BYTES = 2**30
_OLDEST_VERSION = 38
_INVALID_JOB_ID = 2017
_NO_VALUE = 0xFFFFFFFE
# Flags that slurmrestd lists beside the state, and that squeue does not show.
_SIDE_FLAGS = frozenset({"LAUNCH_FAILED", "UPDATE_DB", "RECONFIG_FAIL", "POWER_UP_NODE"})


class SlurmRestd(Slurm):
    def __init__(self, config: Config) -> None:
        super().__init__()
        assert config.slurmrestd_url
        assert config.slurmrestd_token_file
        self._url = config.slurmrestd_url
        self._token_file = config.slurmrestd_token_file
        self._slurm_user = config.slurm_user
        self._peer = f"slurmrestd at {host_of(self._url)}"
        self._version: str | None = None

    def get(self, route: str, *, unknown_job_is_empty: bool = False) -> dict[str, Any]:
        """The document at /slurm/VERSION/`route`, if it reports no error."""
        version = self._version = self._version or self._find_version()
        status, document = self._request(f"/slurm/{version}/{route}")
        errors = document.get("errors")
        if not isinstance(errors, list):
            self._version = None  # an upgrade may have dropped it
            raise SlurmError(f"{self._peer} answered {route} of API {version} with HTTP {status}")
        if unknown_job_is_empty and errors and all(map(_is_unknown_job, errors)):
            return {"jobs": []}
        if status != 200 or errors:
            raise SlurmError(f"{self._peer} answered HTTP {status}: {printable(_words(errors))}")
        return document

    def _read_cluster(self) -> Cluster:
        try:
            # Unlike ping, diag makes slurmctld check the token.
            name = self.get("diag").get("meta", {}).get("slurm", {}).get("cluster")
            if not name:
                # Slurm 22.05 names the cluster only in its jobs.
                listed = (job["cluster"] for job in self.get("jobs")["jobs"])
                name = next(listed, self.known_cluster and self.known_cluster.name)
        except (AttributeError, KeyError, TypeError):
            raise self._unreadable() from None
        if not isinstance(name, str):
            raise SlurmError(f"{self._peer} will not name its cluster until it has a job to list")
        admins = {0}
        with contextlib.suppress(KeyError):
            admins.add(pwd.getpwnam(self._slurm_user).pw_uid)
        return Cluster(checked_cluster_name(name), frozenset(admins))

    def _read_licences(self) -> int:
        try:
            licences = self.get("licenses")["licenses"]
            return sum(int(one["Total"]) for one in licences if one["LicenseName"] == LICENCE)
        except (KeyError, TypeError, ValueError):
            raise self._unreadable() from None

    def _read_components(self, ids: Collection[int]) -> list[Component]:
        self.cluster()
        if len(ids) == 1 and max(ids) < 2**26:
            document = self.get(f"job/{max(ids)}", unknown_job_is_empty=True)
        else:
            document = self.get("jobs")
        try:
            if home := document.get("meta", {}).get("slurm", {}).get("cluster"):
                self._check_cluster(home)
            if not isinstance(document["jobs"], list):
                raise self._unreadable()
            return [self._component(job) for job in document["jobs"]]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise self._unreadable() from None

    def _component(self, job: dict[str, Any]) -> Component:
        self._check_cluster(job["cluster"])
        end = _number(job["end_time"])
        return Component(
            int(job["job_id"]),
            _number(job["het_job_id"]) or int(job["job_id"]),
            int(job["user_id"]) % 2**32,
            _state(job["job_state"]),
            _number(job["node_count"]),
            int(job["restart_cnt"]),
            end if end not in (0, _number(job.get("suspend_time"))) else None,
            holds_licence(job.get("licenses") or ""),
        )

    def _find_version(self) -> str:
        status, document = self._request("/openapi/v3")
        paths = " ".join(document["paths"]) if isinstance(document.get("paths"), dict) else ""
        newest = max(map(int, re.findall(r"/slurm/v0\.0\.([0-9]+)/jobs\b", paths)), default=0)
        if newest < _OLDEST_VERSION:
            raise SlurmError(
                f"{self._peer} offers no job API of v0.0.{_OLDEST_VERSION} or later "
                f"(HTTP {status}); check slurmrestd_url, and slurmrestd's -s option"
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
            raise SlurmError(
                f"{self._peer} rejected our token (HTTP {response.status_code}); "
                f"put a new one from `scontrol token` in {self._token_file}"
            )
        try:
            document = json.loads(body.decode(errors="replace"))
        except (ValueError, RecursionError):
            document = None
        return response.status_code, document if isinstance(document, dict) else {}

    def _credentials(self) -> dict[str, str]:
        try:
            text = self._token_file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise SlurmError(f"cannot read {self._token_file}: {error.strerror}") from None
        token = text.strip().removeprefix("SLURM_JWT=")
        user = _token_user(token)
        if not user:
            raise SlurmError(f"{self._token_file} holds no JWT; fill it from `scontrol token`")
        if user not in ("root", self._slurm_user):
            raise SlurmError(
                f"the token in {self._token_file} is for {printable(user)}, who may not see all "
                "jobs; use root's, or SlurmUser's and name that user in slurm_user"
            )
        return {"X-SLURM-USER-NAME": user, "X-SLURM-USER-TOKEN": token}

    def _unreadable(self) -> SlurmError:
        return SlurmError(f"{self._peer} sent a reply of API {self._version} that we cannot read")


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
    return int(value or 0) if (value or 0) < _NO_VALUE else 0


def _state(value: str | list[str]) -> str:
    """Reduces a base state and its flags to the one that is safest to go by."""
    names = {value} if isinstance(value, str) else set(value) - _SIDE_FLAGS
    unknown = names - HOLDING_STATES - PENDING_STATES - FINISHED_STATES - {"COMPLETING"}
    for group in unknown, {"COMPLETING"}, HOLDING_STATES, PENDING_STATES, FINISHED_STATES:
        if matching := names & group:
            return printable(min(matching), 40)
    raise ValueError("a job has no state")


def _is_unknown_job(error: Any) -> bool:
    return isinstance(error, dict) and _INVALID_JOB_ID in (
        error.get("error_number"),
        error.get("error_code"),
    )


def _words(errors: list[Any]) -> str:
    keys = "error", "description"
    return "; ".join(str(e[key]) for e in errors if isinstance(e, dict) for key in keys if key in e)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return printable(getattr(error, "strerror", None) or str(error))
