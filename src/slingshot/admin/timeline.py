"""A quantity over time, reduced to few enough points for a chart."""

import math
from collections.abc import Iterable

POINTS = 300


def peaks_over_time(
    levels: Iterable[tuple[float, int]], since: float, until: float
) -> list[tuple[float, int]]:
    """The start of each of POINTS equal slices of the period, and the highest level within it.

    `levels` are in order of time. Each holds until the next, and the level before the first is 0.
    """
    width = max(until - since, 1) / POINTS
    peaks: list[int] = []
    current, slice_end = 0, -math.inf
    for time, level in levels:
        if time < slice_end:  # as nearly all are
            if level > peaks[-1]:
                peaks[-1] = level
        elif time >= until:
            break
        elif time >= since:
            place, into = divmod(time - since, width)
            if place >= len(peaks):
                peaks += [current] * (int(place) - len(peaks))
                peaks.append(current if into else 0)
            peaks[-1] = max(peaks[-1], level)
            slice_end = min(since + len(peaks) * width, until)
        current = level
    peaks += [current] * (POINTS - len(peaks))
    return [(since + place * width, peak) for place, peak in enumerate(peaks[:POINTS])]
