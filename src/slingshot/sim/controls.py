"""What a test or an operator can do to a simulator. Arguments and results are plain JSON.

Each public method is also a route of the control socket. All run on the simulator's own loop.
"""

import inspect
from typing import Any

from slingshot.sim.faults import make_fault
from slingshot.sim.manager import Manager
from slingshot.sim.options import QUIRKS, SimulatorError, check_choice, check_number


class Controls(Manager):
    def info(self) -> dict[str, Any]:
        return {
            "url": self.url,
            "task_url": self.task_url,
            "authdir": str(self.auth.directory),
            "pki": str(self.pki.directory),
            "delay_ms": self.delay_ms,
            "pool": self.records.pool,
            "quirks": sorted(self.api.quirks),
            "server_cert": list(self.server_cert),
        }

    def settings(self) -> dict[str, str]:
        """The slingshot.conf keys that reach this simulator."""
        settings = {"fm_url": self.task_url, "fm_auth": self.auth.mode}
        if self.auth.mode != "NONE":
            settings["fm_authdir"] = str(self.auth.directory)
        settings["fm_mtls_ca"] = str(self.pki.ca)
        if self.options.mtls:
            settings["fm_mtls_url"] = self.url
            settings["fm_mtls_cert"] = str(self.pki.client_cert)
            settings["fm_mtls_key"] = str(self.pki.client_key)
        return settings

    def set(
        self,
        delay_ms: float | None = None,
        pool: int | None = None,
        quirks: list[str] | None = None,
        server_cert: list[str] | None = None,
    ) -> None:
        if delay_ms is not None:
            check_number("delay_ms", delay_ms)
            self.delay_ms = delay_ms
        if pool is not None:
            check_number("pool", pool)
            self.records.pool = int(pool)
        if quirks is not None:
            _check_list("quirks", quirks, str)
            for quirk in quirks:
                check_choice("quirk", quirk, QUIRKS)
            self.api.quirks = set(quirks)
        if server_cert is not None:
            _check_list("server_cert", server_cert, str)
            if len(server_cert) != 2:
                raise SimulatorError("server_cert must be two paths: certificate and key")
            self.server_cert = server_cert

    def jobs(self) -> dict[str, dict[str, Any]]:
        return {name: job.document() for name, job in self.records.jobs.items()}

    def plant(
        self, names: list[str], limit: int = 4, steps: dict[str, list[int]] | None = None
    ) -> list[dict[str, Any]]:
        _check_list("names", names, str)
        check_number("limit", limit)
        if not isinstance(steps, dict | None):
            raise SimulatorError('steps must map step ids to addresses, as in {"0": [7]}')
        for addresses in (steps or {}).values():
            _check_list("a step's addresses", addresses, int)
        return [self.records.add(name, limit, steps).document() for name in names]

    def forget(self, name: str | None = None) -> None:
        """Lose one record, or all, as if it had never been made."""
        deleted = self.api.deleted_names
        for each in [*self.records.jobs, *deleted] if name is None else [str(name)]:
            self.records.remove(each)
            deleted.discard(each)

    def silence_connections(self) -> None:
        """Never answer again on the connections that are open now, as if a firewall forgot them."""
        self._silenced = self._listener.transports()

    def expire_tokens(self) -> None:
        """End every OAuth access token. Session tokens last as long as their records."""
        self.auth.expire_tokens()

    def rotate_secret(self, new: str, *, write: bool = True) -> None:
        """Accept only this password or client secret; write=False leaves the file stale."""
        self.auth.rotate(str(new), write)

    def add_fault(self, kind: str, **settings: Any) -> None:
        self.faults.add(make_fault(kind, settings))

    def clear_faults(self) -> None:
        self.faults.clear()

    def requests(self) -> list[dict[str, Any]]:
        """In order of arrival. The status is None until a reply is sent."""
        return [dict(entry) for entry in self.traffic.log]

    def clear_requests(self) -> None:
        self.traffic.log.clear()

    def stats(self) -> dict[str, Any]:
        return self.traffic.counters() | {
            "records": len(self.records.jobs),
            "peak_records": self.records.peak,
            "reserved": self.records.reserved,
        }

    def reset_stats(self) -> None:
        self.traffic.reset_counters()
        self.records.peak = len(self.records.jobs)


OPERATIONS = "start", "stop", *(name for name in vars(Controls) if not name.startswith("_"))


async def perform(controls: Controls, operation: str, arguments: dict[str, Any]) -> Any:
    check_choice("operation", operation, OPERATIONS)
    method = getattr(controls, operation)
    try:
        inspect.signature(method).bind(**arguments)
    except TypeError as error:
        raise SimulatorError(f"{operation}: {error}") from None
    result = method(**arguments)
    return await result if inspect.isawaitable(result) else result


def _check_list(what: str, value: object, kind: type) -> None:
    if not isinstance(value, list) or not all(isinstance(item, kind) for item in value):
        raise SimulatorError(f"{what} must be a list of {kind.__name__}")
