"""The fabric's state: job records, their multicast trees and the pool."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from slingshot.sim.replies import Refusal

_ADDRESS_SPACE = 8192


@dataclass(slots=True)
class Job:
    name: str
    limit: int
    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    steps: dict[str, list[int]] = field(default_factory=dict)
    roots: dict[int, str] = field(default_factory=dict)  # by multicast address

    def document(self) -> dict[str, Any]:
        return {
            "jobID": self.name,
            "mcastLimit": self.limit,
            "sessionToken": self.token,
            "jobSteps": {step: list(addresses) for step, addresses in self.steps.items()},
        }


class Records:
    def __init__(self, pool: int) -> None:
        self.pool = pool
        self.jobs: dict[str, Job] = {}
        self.by_token: dict[str, Job] = {}
        self.reserved = 0
        self.peak = 0
        self._in_use: set[int] = set()

    def add(self, name: str, limit: int, steps: Mapping[str, Sequence[int]] | None = None) -> Job:
        """Make or replace a record, whether or not it fits the pool."""
        job = Job(name, limit, steps={step: list(held) for step, held in (steps or {}).items()})
        self.remove(name)
        self.jobs[name] = self.by_token[job.token] = job
        self._in_use.update(*job.steps.values())
        self.reserved += limit
        self.peak = max(self.peak, len(self.jobs))
        return job

    def set_token(self, job: Job, token: str | None = None) -> None:
        del self.by_token[job.token]
        job.token = token or secrets.token_hex(16)
        self.by_token[job.token] = job

    def remove(self, name: str) -> None:
        if job := self.jobs.pop(name, None):
            del self.by_token[job.token]
            self._in_use.difference_update(*job.steps.values())
            self.reserved -= job.limit

    def release_step(self, job: Job, step: str) -> bool:
        """Returns whether the record changed."""
        if step not in job.steps:
            return False
        for address in job.steps.pop(step):
            self._free(job, address)
        return True

    def create_multicast(self, job: Job, step: str, members: Sequence[str]) -> tuple[int, str]:
        if sum(map(len, job.steps.values())) >= job.limit:
            raise Refusal(507, f"01: job {job.name} has reached its limit of {job.limit} addresses")
        space = range(min(self.pool, _ADDRESS_SPACE))
        address = next((number for number in space if number not in self._in_use), None)
        if address is None:
            raise Refusal(507, "02: the fabric has no multicast address left")
        root = next((member for member in members if member not in job.roots.values()), None)
        if root is None:
            raise Refusal(507, "03: every member is already the root of a tree")
        self._in_use.add(address)
        job.steps.setdefault(step, []).append(address)
        job.roots[address] = root
        return address, root

    def delete_multicast(self, job: Job, address: int) -> None:
        for addresses in job.steps.values():
            if address in addresses:
                addresses.remove(address)
                self._free(job, address)
                return
        raise Refusal(404, f"job {job.name} has no multicast {address}")

    def _free(self, job: Job, address: int) -> None:
        self._in_use.discard(address)
        job.roots.pop(address, None)
