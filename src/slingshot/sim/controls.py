"""What a test or an operator can do to a simulator. Arguments and results are plain JSON.

Each public method is also a route of the control socket. All run on the simulator's own loop.
"""

import inspect
from typing import Any

from slingshot.sim.faults import make_fault
from slingshot.sim.manager import Manager
from slingshot.sim.options import QUIRKS, SimulatorError, check_choice, check_number


class Controls:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    async def start(self) -> None:
        await self._manager.start()

    async def stop(self) -> None:
        await self._manager.stop()

    def info(self) -> dict[str, Any]:
        manager = self._manager
        return {
            "url": manager.url,
            "task_url": manager.task_url,
            "authdir": str(manager.auth.directory),
            "pki": str(manager.pki.directory),
            "delay_ms": manager.delay_ms,
            "pool": manager.records.pool,
            "quirks": sorted(manager.api.quirks),
            "server_cert": list(manager.server_cert),
        }

    def settings(self) -> dict[str, str]:
        manager = self._manager
        settings = {"fm_url": manager.task_url, "fm_auth": manager.auth.mode}
        if manager.auth.mode != "NONE":
            settings["fm_authdir"] = str(manager.auth.directory)
        settings["fm_mtls_ca"] = str(manager.pki.ca)
        if manager.options.mtls:
            settings["fm_mtls_url"] = manager.url
            settings["fm_mtls_cert"] = str(manager.pki.client_cert)
            settings["fm_mtls_key"] = str(manager.pki.client_key)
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
            self._manager.delay_ms = delay_ms
        if pool is not None:
            check_number("pool", pool)
            self._manager.records.pool = int(pool)
        if quirks is not None:
            _check_list("quirks", quirks, str)
            for quirk in quirks:
                check_choice("quirk", quirk, QUIRKS)
            self._manager.api.quirks = set(quirks)
        if server_cert is not None:
            _check_list("server_cert", server_cert, str)
            if len(server_cert) != 2:
                raise SimulatorError("server_cert must be two paths: certificate and key")
            self._manager.server_cert = server_cert

    def jobs(self) -> dict[str, dict[str, Any]]:
        return {name: job.document() for name, job in self._manager.records.jobs.items()}

    def plant(
        self, names: list[str], limit: int = 4, steps: dict[str, list[int]] | None = None
    ) -> list[dict[str, Any]]:
        _check_list("names", names, str)
        check_number("limit", limit)
        if not isinstance(steps, dict | None):
            raise SimulatorError('steps must map step ids to addresses, as in {"0": [7]}')
        for addresses in (steps or {}).values():
            _check_list("a step's addresses", addresses, int)
        return [self._manager.records.add(name, limit, steps).document() for name in names]

    def forget(self, name: str | None = None) -> None:
        records, deleted = self._manager.records, self._manager.api.deleted_names
        for each in [*records.jobs, *deleted] if name is None else [str(name)]:
            records.remove(each)
            deleted.discard(each)

    def silence_connections(self) -> None:
        self._manager.silence_connections()

    def expire_tokens(self) -> None:
        self._manager.auth.expire_tokens()

    def rotate_secret(self, new: str, write: bool = True) -> None:
        self._manager.auth.rotate(str(new), write)

    def add_fault(self, kind: str, **settings: Any) -> None:
        self._manager.faults.add(make_fault(kind, settings))

    def clear_faults(self) -> None:
        self._manager.faults.clear()

    def requests(self) -> list[dict[str, Any]]:
        return [dict(entry) for entry in self._manager.traffic.log]

    def clear_requests(self) -> None:
        self._manager.traffic.log.clear()

    def stats(self) -> dict[str, Any]:
        records = self._manager.records
        return self._manager.traffic.counters() | {
            "records": len(records.jobs),
            "peak_records": records.peak,
            "reserved": records.reserved,
        }

    def reset_stats(self) -> None:
        self._manager.traffic.reset_counters()
        self._manager.records.peak = len(self._manager.records.jobs)


OPERATIONS = tuple(name for name in vars(Controls) if not name.startswith("_"))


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
