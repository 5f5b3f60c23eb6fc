"""What can be chosen when a simulator is made."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

AUTH_MODES = ("OAUTH", "BASIC", "NONE")

QUIRKS = {
    "duplicate-200": "POST of an existing name returns its record, not 409",
    "deleted-name-409": "POST of a name deleted earlier gets 409, while GET says 404",
    "pool-full-400": "a POST that does not fit the pool gets 400, not 507",
    "delete-missing-200": "DELETE of a missing record gets 200, not 404",
    "patch-noop-304": "a PATCH that changes nothing gets 304, not 200",
    "paged-list": "the listing is paged by nextPageLink",
    "error-detail": "error text for the workload manager is in detail, not message",
    "expired-403": "an expired token gets 403, not 401",
    "expired-html": "an expired token gets an HTML body, not JSON",
    "high-id-400": "GET of a name that ends in a job id of 2**31 or more gets 400, not 404",
    "no-room": "no POST fits the pool",
    # Each of the rest breaks an assumption that `verify --fabric` tests.
    "list-malformed": "the listing has no documentLinks",
    "list-lags": "the first listing after a POST lacks its record",
    "list-keeps-deleted": "the listing keeps deleted names",
    "missing-200": "GET of a missing record gets 200 and an empty object",
    "high-id-500": "GET of a name that ends in a job id of 2**31 or more gets 500",
    "create-403": "every POST gets 403",
    "create-no-token": "the reply to a POST lacks sessionToken",
    "read-no-token": "the reply to a GET lacks sessionToken",
    "limit-hidden": "the reply to a GET lacks mcastLimit",
    "limit-changed": "a record gets one address more than was asked for",
    "duplicate-replaces": "POST of an existing name gives its record a new token",
    "requeue-name-400": "POST of a name that ends in -r<N> gets 400",
    "token-reused": "a record gets the token of the one that was deleted last",
    "patch-new-token": "a PATCH gives the record a new token",
    "patch-noop-400": "a PATCH that changes nothing gets 400",
    "patch-noop-404": "a PATCH that changes nothing gets 404",
    "patch-creates": "PATCH of a missing record makes it",
    "numeric-steps": "PATCH of a step whose id is not a number gets 400",
    "delete-ignored": "a DELETE gets 200, but the record stays",
    "delete-missing-400": "DELETE of a missing record gets 400",
}


class SimulatorError(Exception):
    """The simulator cannot do what was asked. The message says why."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """The keywords of Simulator. Every value is plain, so they can be sent to a child as JSON."""

    auth: str = "BASIC"
    mtls: bool = True
    pool: int = 4086
    delay_ms: float = 0
    base_path: str = ""
    token_lifetime: float = 3600
    host: str = "127.0.0.1"
    port: int = 0
    task_port: int = 0
    password: str | None = None  # None: the one in the directory, or else a random one
    client_secret: str | None = None
    quirks: Sequence[str] = ()
    page_size: int = 100
    seed: int = 0
    log_size: int = 100_000
    pki: str | None = None
    server_cert: Sequence[str] | None = None  # certificate and key

    def __post_init__(self) -> None:
        check_choice("auth", self.auth, AUTH_MODES)
        for name in ("pool", "delay_ms", "token_lifetime", "log_size"):
            check_number(name, getattr(self, name))
        check_number("page_size", self.page_size, low=1)
        check_number("port", self.port, high=65535)
        check_number("task_port", self.task_port, high=65535)
        if self.port and self.port == self.task_port:
            raise SimulatorError(f"port and task_port are both {self.port}; they must differ")
        if not all(c.isascii() and (c.isalnum() or c in "/-._~") for c in self.base_path):
            raise SimulatorError(
                f"base_path {self.base_path!r} may hold only letters, digits and / - . _ ~"
            )
        for quirk in self.quirks:
            check_choice("quirk", quirk, QUIRKS)


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SimulatorError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def check_number(what: str, value: object, low: float = 0, high: float = math.inf) -> None:
    if not (isinstance(value, int | float) and math.isfinite(value) and low <= value <= high):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise SimulatorError(f"{what} must be a number {bounds}, not {value!r}")
