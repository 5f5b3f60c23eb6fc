"""The parts that the pages of `plan` and `report` are made of."""

import re

import pytest

from slingshot.admin.timeline import peaks_over_time
from slingshot.cli.charts import draw
from slingshot.cli.page import write_page
from slingshot.cli.sections import Band, Lines, Listing, Page, Section, TimeChart, print_page

T, YEAR = 1772359200, 365 * 86400
HOSTILE = '"><script src=x>\x1b[2J'


def chart(*bands, peak=7, limit=None):
    points = peaks_over_time([(T + 9, peak)], T, T + YEAR)
    return TimeChart(points, T + YEAR, "Addresses", limit, bands)


def marks(drawing, kind):
    found = re.findall(rf'class="{kind}" style="left:([\d.]+)%;width:([\d.]+)%', drawing)
    return sorted({(float(left), float(width)) for left, width in found})


def test_text_stays_text_in_every_part(tmp_path, capsys):
    wide = Listing([HOSTILE] * 9, [[HOSTILE] * 9])
    section = Section(HOSTILE, [HOSTILE, Lines([HOSTILE]), wide, chart()])
    page = Page(HOSTILE, HOSTILE, [section], [(HOSTILE, HOSTILE)], [HOSTILE])
    write_page(tmp_path / "page", page)
    assert not re.search("<script|\x1b", (tmp_path / "page").read_text())
    print_page(page._replace(sections=[section._replace(parts=section.parts[:2])]))
    output = capsys.readouterr().out
    assert (output.count("<script"), output.count("\x1b")) == (5, 0)


def test_line_to_paste_is_not_wrapped(capsys):
    line = "word " * 30 + "end"
    print_page(Page("", "", [Section("", [Lines([line])])]))
    assert f"    {line}\n" in capsys.readouterr().out


@pytest.mark.parametrize(("columns", "wide"), [(3, False), (8, True)])
def test_only_a_table_too_wide_for_a_phone_labels_each_cell(tmp_path, columns, wide):
    listing = Listing(["Jobs"] * columns, [["1,000,000"] * columns])
    write_page(tmp_path / "page", Page("", "", [Section("", [listing])]))
    assert ('data-column="Jobs">1,000,000' in (tmp_path / "page").read_text()) == wide


def test_bands_show_however_short_and_are_cut_to_the_period():
    drawing = draw(
        chart(
            Band("outage", T + YEAR / 2, T + YEAR / 2 + 2),
            Band("gap", T - YEAR, T + 600),
            Band("gap", T + YEAR * 0.75, T + 2 * YEAR),
            Band("pause", T - 9, T),
        )
    )
    assert marks(drawing, "outage") == [(50, 0.25)]
    assert marks(drawing, "gap") == [(0, 0.25), (75, 25)]
    assert "was down: 1 time, 2 s in all" in drawing
    assert "recorded: 2 times, 91 days in all" in drawing
    assert "pause" not in drawing


def test_thousands_of_bands_do_not_swell_the_page():
    starts = range(T, T + YEAR, YEAR // 200)
    bands = [Band(kind, s, s + 1) for kind in ("outage", "pause", "gap") for s in starts] * 50
    assert len(draw(chart(*bands))) < 80_000


@pytest.mark.parametrize(
    ("peak", "limit", "levels"),
    [(0, None, "0 1"), (7, 4086, "0 2 4 6 8"), (2000, 4086, "0 1,000 2,000 3,000 4,000 5,000")],
)
def test_scale_is_round_and_reaches_the_limit_only_if_the_values_come_near(peak, limit, levels):
    assert re.findall("<b>(.*?)</b>", draw(chart(peak=peak, limit=limit))) == levels.split()
