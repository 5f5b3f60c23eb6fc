"""How many addresses were reserved at each moment, for millions of jobs in any order."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

# A change is one 64-bit number: its millisecond within a block of time, and then its size plus
# _ZERO. So an end sorts before a start of the same millisecond.
_TIME_BITS, _SIZE_BITS = 26, 33
_TIME_MASK, _SIZE_MASK = (1 << _TIME_BITS) - 1, (1 << _SIZE_BITS) - 1
_ZERO = 1 << 32


class Reservations:
    def __init__(self, since: float, until: float) -> None:
        self._since, self._until = since, until
        self.peak, self.peak_time = 0, 0.0  # known once `levels` has been read
        self._blocks: dict[int, array[int]] = defaultdict(lambda: array("q"))

    def add(self, start: float, end: float, addresses: int) -> float:
        """Returns the address-seconds that fall within the period."""
        start = start if start > self._since else self._since
        end = end if end < self._until else self._until
        if start > end or start >= self._until:
            return 0
        began, ended = int(start * 1000), int(end * 1000)
        if ended == began:
            ended += 1
        blocks = self._blocks
        blocks[began >> _TIME_BITS].append((began & _TIME_MASK) << _SIZE_BITS | _ZERO + addresses)
        blocks[ended >> _TIME_BITS].append((ended & _TIME_MASK) << _SIZE_BITS | _ZERO - addresses)
        return addresses * (end - start)

    def levels(self) -> Iterator[tuple[float, int]]:
        """The time, and the addresses reserved, after each change."""
        level = 0
        for block in sorted(self._blocks):
            changes, began = sorted(self._blocks[block]), block << _TIME_BITS
            times = [(began + (change >> _SIZE_BITS)) / 1000 for change in changes]
            sizes = [(change & _SIZE_MASK) - _ZERO for change in changes]
            sizes[0] += level
            levels = list(accumulate(sizes))
            if (highest := max(levels)) > self.peak:
                self.peak, self.peak_time = highest, times[levels.index(highest)]
            level = levels[-1]
            yield from zip(times, levels, strict=True)
