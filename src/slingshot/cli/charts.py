"""Draws a chart over time. Only its shape is SVG, so that its text keeps its size on a phone."""

import time
from collections.abc import Iterator, Sequence
from html import escape
from itertools import count, groupby

from slingshot.cli.sections import Band, TimeChart
from slingshot.text import counted, duration

STYLE = """
figure { margin: .6rem 0 .6rem 3.6rem; font-size: .85rem; break-inside: avoid; }
figure div { position: relative; }
figure i, figure b, figure svg { position: absolute; height: 100%; }
figure b { right: calc(100% + .4rem); height: auto; font-weight: 400; line-height: 0;
  white-space: nowrap; }
.plot { height: 11rem; margin-top: .7rem; }
.plot svg { width: 100%; fill: #3b82bd; }
.plot i { opacity: .3; z-index: 1; }
.plot .level { position: absolute; width: 100%; border-top: 1px solid #0002; }
.plot .limit { border-top: 2px dashed #1c2733; }
.lane { height: .7rem; margin-top: .4rem; background: #f1f5f9; }
.lane b { top: 50%; }
figure i { min-width: 3px; }
.outage { background: #a3160c; }
.pause { background: repeating-linear-gradient(45deg, #8a5200 0 2px, #ffd98a 2px 5px); }
.gap { background: #9aa5b1; }
.times { display: grid; grid-template-columns: repeat(3, 1fr); white-space: nowrap; }
.times span { padding: .2rem .2rem 0; border-left: 1px solid #9aa5b1; }
.times span:last-child { position: absolute; right: 0; border: 0; border-right: 1px solid #9aa5b1; }
figcaption { display: flex; flex-wrap: wrap; gap: 0 1.2rem; margin-top: .4rem; }
figcaption i { position: static; display: inline-block; width: 1.2rem; height: .7rem; }
@media (max-width: 40rem) { .times span:nth-child(3) { visibility: hidden; } }
"""
_MEANINGS = {
    "outage": "The fabric manager was down",
    "pause": "The service was paused",
    "gap": "Nothing was recorded",
}
_SLICES = 400  # bands are rounded outward to these, which bounds their number


def draw(chart: TimeChart) -> str:
    since, highest = chart.points[0][0], max(value for _, value in chart.points)
    span = max(chart.until - since, 1)
    limit = chart.limit if chart.limit and highest >= chart.limit / 4 else 0
    top = max(highest, limit, 1)
    step = next(n * 10**e for e in count() for n in (1, 2, 5) if 5 * n * 10**e >= top)
    top += -top % step
    levels = [
        f'<div class="level" style="bottom:{level / top:.1%}"><b>{level:,}</b></div>'
        for level in range(0, int(top) + 1, step)
    ]
    unit = escape(chart.unit)
    if limit:
        levels.append(f'<div class="level limit" style="bottom:{limit / top:.1%}"></div>')
        unit += f" (dashed: limit of {limit:,})"
    steps = "".join(f"H{(at - since) / span * 900:.4g}V{top - value}" for at, value in chart.points)
    shape = (
        f'<svg viewBox="0 0 900 {top}" preserveAspectRatio="none" role="img" '
        f'aria-label="{unit}"><path d="M0 {top}{steps}H900V{top}z"/></svg>'
    )
    shades, lanes, legend = "", "", ""
    for kind, meaning in _MEANINGS.items():
        if bands := [b for b in chart.bands if b.kind == kind and _within(b, since, chart.until)]:
            marks = "".join(_marks(bands, since, span))
            length = sum(min(b.until, chart.until) - max(b.since, since) for b in bands)
            shades += marks
            lanes += f'<div class="lane"><b>{kind.title()}</b>{marks}</div>'
            words = f"{meaning}: {counted(len(bands), 'time')}, {duration(length)} in all"
            legend += f'<span><i class="{kind}"></i> {words}</span>'
    return (
        f'<figure>{unit}<div class="plot">{shades}{shape}{"".join(levels)}</div>{lanes}'
        f'<div class="times">{_times(since, span)}</div><figcaption>{legend}</figcaption></figure>'
    )


def _within(band: Band, since: float, until: float) -> bool:
    return band.since < until and (band.until > since or band.since == since)


def _marks(bands: Sequence[Band], since: float, span: float) -> Iterator[str]:
    covered = [False] * _SLICES
    for band in bands:
        first = max(int((band.since - since) / span * _SLICES), 0)
        last = min(int((band.until - since) / span * _SLICES), _SLICES - 1)
        covered[first : last + 1] = [True] * (last + 1 - first)
    left = 0.0
    for is_covered, run in groupby(covered):
        width = len(list(run)) / _SLICES
        if is_covered:
            yield f'<i class="{bands[0].kind}" style="left:{left:.2%};width:{width:.2%}"></i>'
        left += width


def _times(since: float, span: float) -> str:
    form = "%Y-%m-%d" if span > 10 * 86400 else "%m-%d %H:%M" if span > 600 else "%H:%M:%S"
    moments = (time.localtime(since + span * third / 3) for third in range(4))
    return "".join(f"<span>{time.strftime(form, moment)}</span>" for moment in moments)
