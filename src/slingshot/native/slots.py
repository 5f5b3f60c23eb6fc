"""The `job_hwcoll` slot table."""

from dataclasses import dataclass, field

from slingshot._native import ffi, lib


@dataclass(slots=True)
class Slot:
    job: int
    run: int
    owner: int
    restart_hint: int
    addrs: int  # the record's quota
    expiry: float
    token: str = field(repr=False)


class SlotTable:
    """Holds copies of slots by job id. The caller keeps two threads from using it at once."""

    def __init__(self) -> None:
        table = lib.slots_create()
        if not table:
            raise MemoryError
        self._table = ffi.gc(table, lib.slots_destroy)

    def put(self, slot: Slot) -> None:
        token = ffi.new("char[]", slot.token.encode())
        numbers = slot.job, slot.run, slot.owner, slot.restart_hint, slot.addrs
        values = *numbers, slot.expiry, token
        if not lib.slots_put(self._table, ffi.new("struct job_hwcoll *", values)):
            raise MemoryError

    def get(self, job: int) -> Slot | None:
        raw = lib.slots_get(self._table, job)
        if not raw:
            return None
        token = ffi.string(raw.token).decode()
        numbers = raw.run, raw.owner, raw.restart_hint, raw.addrs
        return Slot(job, *numbers, raw.expiry, token)

    def drop(self, job: int) -> None:
        lib.slots_drop(self._table, job)

    def jobs(self) -> list[int]:
        jobs = ffi.new("uint32_t[]", len(self))
        lib.slots_jobs(self._table, jobs)
        return list(jobs)

    def __len__(self) -> int:
        return int(lib.slots_count(self._table))
