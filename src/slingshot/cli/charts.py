"""Draws charts as SVG that needs no script and no other file."""

import time
from typing import Any

import pygal
from pygal.style import Style

from slingshot.cli.sections import BarChart, TimeChart

_FONT = "system-ui, sans-serif"
_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground="#33414f",
    foreground_strong="#33414f",
    foreground_subtle="#c9d1d9",
    guide_stroke_color="#e3e8ee",
    major_guide_stroke_color="#e3e8ee",
    colors=("#1f6fb2", "#d9822b", "#3c9a5f", "#8c98a4"),
    opacity=".85",
    opacity_hover=".85",
    font_family=_FONT,
    label_font_size=13,
    major_label_font_size=13,
    legend_font_size=13,
    title_font_size=13,
)
_TICKS = 5


def draw(chart: TimeChart | BarChart) -> str:
    drawing = _over_time(chart) if isinstance(chart, TimeChart) else _bars(chart)
    drawing.add_xml_filter(_without_scripts)
    return str(drawing.render(is_unicode=True))


def _options(chart: TimeChart | BarChart, highest: float) -> dict[str, object]:
    return {
        "style": _STYLE,
        "width": 860,
        "height": 320,
        "margin": 8,
        "margin_bottom": 30,  # pygal leaves too little room for a legend of one row
        "js": [],
        "disable_xml_declaration": True,
        "legend_at_bottom": True,
        "legend_at_bottom_columns": 4,
        "truncate_label": -1,
        "truncate_legend": -1,
        "y_title": chart.unit,
        "range": (0, max(highest * 1.05, 1)),
        "order_min": 0,  # whole numbers only
        "max_scale": 8,
        "value_formatter": "{:,.0f}".format,
    }


def _over_time(chart: TimeChart) -> Any:
    since, highest = chart.points[0][0], max(value for _, value in chart.points)
    limit = chart.limit if chart.limit and highest >= chart.limit / 4 else None
    options = _options(chart, max(highest, limit or 0))
    drawing = pygal.XY(show_dots=False, show_legend=bool(limit), **options | {"margin_right": 50})
    ends = [*(start for start, _ in chart.points[1:]), chart.until]
    steps = [
        (moment - since, value)
        for (start, value), end in zip(chart.points, ends, strict=True)
        for moment in (start, end)
    ]
    span = max(chart.until - since, 1)
    drawing.add("Reserved", steps, fill=True)
    if limit:
        drawing.add("The pool", [(0, limit), (span, limit)])
    form = "%Y-%m-%d" if span > 10 * 86400 else "%m-%d %H:%M" if span > 600 else "%H:%M:%S"
    drawing.x_labels = [
        {"value": offset, "label": time.strftime(form, time.localtime(since + offset))}
        for offset in (span * tick / _TICKS for tick in range(_TICKS + 1))
    ]
    return drawing


def _bars(chart: BarChart) -> Any:
    highest = max((value for values in chart.series.values() for value in values), default=0)
    options = _options(chart, highest)
    drawing = pygal.Bar(x_title=chart.x_title, show_legend=len(chart.series) > 1, **options)
    drawing.x_labels = list(chart.labels)
    for name, values in chart.series.items():
        drawing.add(name, list(values))
    return drawing


def _without_scripts(root: Any) -> Any:
    for parent in list(root.iter()):
        for script in [child for child in parent if str(child.tag).endswith("script")]:
            parent.remove(script)
    return root
