"""What the simulator has been asked: a bounded log, and counters."""

from collections import Counter, deque
from typing import Any


class Gauge:
    def __init__(self) -> None:
        self.now = self.peak = 0

    def rise(self) -> None:
        self.now += 1
        self.peak = max(self.peak, self.now)

    def fall(self) -> None:
        self.now -= 1


class Traffic:
    def __init__(self, log_size: int) -> None:
        self.log: deque[dict[str, Any]] = deque(maxlen=log_size)
        self.open_connections = Gauge()
        self.in_flight = Gauge()
        self.reset_counters()

    def reset_counters(self) -> None:
        self.by_method: Counter[str] = Counter()
        self.logins = self.connections = self.faults = 0
        for gauge in (self.open_connections, self.in_flight):
            gauge.peak = gauge.now

    def counters(self) -> dict[str, Any]:
        return {
            "requests": dict(self.by_method),
            "logins": self.logins,
            "faults": self.faults,
            "connections": self.connections,
            "open_connections": self.open_connections.now,
            "peak_connections": self.open_connections.peak,
            "in_flight": self.in_flight.now,
            "peak_in_flight": self.in_flight.peak,
        }
