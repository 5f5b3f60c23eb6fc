"""Words a report, for a terminal, a web page and a spreadsheet."""

import csv
import sys
from collections.abc import Iterator

from slingshot.admin.report.summary import Document
from slingshot.cli.period import shown
from slingshot.cli.sections import Listing, Page, Section, TimeChart, percent
from slingshot.errors import CAUSES
from slingshot.history.rows import POOL_SAMPLE_SECONDS
from slingshot.text import printable

_COUNTS = {
    "asked": "Asked",
    "granted": "Granted",
    "used": "Used",
    "unused": "Unused",
    "too_short": "Too short",
    "refused": "Refused",
}


def page(report: Document) -> Page:
    title = "Use of hardware collectives"
    return Page(title, subtitle(report), list(sections(report)), headlines(report))


def subtitle(report: Document) -> str:
    period = f"From {shown(report['since'])} to {shown(report['until'])}"
    if report["known_since"] > report["since"] + POOL_SAMPLE_SECONDS:
        return f"{period}; the history has nothing before {shown(report['known_since'])}"
    return period


def headlines(report: Document) -> list[tuple[str, str]]:
    jobs = report["jobs"]
    return [
        (f"{jobs['asked']:,}", "jobs asked"),
        (_share(jobs["granted"], jobs), "were granted"),
        (_share(jobs["used"], jobs), "were seen to use addresses"),
        (f"{report['pool']['peak_reserved']:,}", "addresses reserved at the peak"),
    ]


def sections(report: Document) -> Iterator[Section]:
    if report["problems"]:
        read, why = " and ".join(report["histories"]), "; ".join(report["problems"])
        yield Section("Perhaps incomplete", [f"Read {read}, but {why}."])
    yield _pool(report)
    yield _outcomes(report)
    if report["refusals"]:
        rows = [[code, CAUSES.get(code, ""), f"{n:,}"] for code, n in report["refusals"].items()]
        yield Section("Why jobs were refused", [Listing(["Code", "Cause", "Jobs"], rows, 2)])
    if report["quotas"]:
        yield _quotas(report["quotas"])
    if by := report["by"]:
        title = "QOS" if by == "qos" else by
        rows = [
            [_name(row), *(f"{row['jobs'][key]:,}" for key in _COUNTS), _hours(row)]
            for row in report["groups"]
        ]
        columns = [title[0].upper() + title[1:], *_COUNTS.values(), "Address-hours"]
        yield Section(f"By {title}", [Listing(columns, rows)])


def print_csv(report: Document) -> None:
    """One row for each group, or one for all jobs."""
    out, codes = csv.writer(sys.stdout), sorted(report["refusals"])
    causes = (f"refused_{code}" for code in codes)
    out.writerow([report["by"] or "jobs", *_COUNTS, "address_hours", *causes])
    rows: list[Document] = report["groups"] if report["by"] else [report | {"name": "all"}]
    for row in rows:
        counts, refusals = row["jobs"], (row["refusals"].get(code, 0) for code in codes)
        out.writerow(
            [_cell(_name(row)), *map(counts.get, _COUNTS), row["address_hours"], *refusals]
        )


def _cell(text: str) -> str:
    """Unless it starts with a letter, a spreadsheet might take it for a formula or a number."""
    text = printable(text)
    return text if text[:1].isalpha() or text in ("(unknown)", "(no rule)") else f"'{text}"


def _name(row: Document) -> str:
    return "(unknown)" if row["name"] is None else row["name"] or "(no rule)"


def _hours(row: Document) -> str:
    return f"{row['address_hours']:,.{0 if row['address_hours'] >= 100 else 2}f}"


def _share(count: int, jobs: Document) -> str:
    return percent(count / jobs["asked"]) if jobs["asked"] else "-"


def _pool(report: Document) -> Section:
    pool = report["pool"]
    if not pool["peak_reserved"]:
        return Section("The pool", ["No address was reserved."])
    size = f" of {pool['size']:,}" if pool["size"] else ""
    words = (
        f"At most {pool['peak_reserved']:,}{size} addresses were reserved at once, first on "
        f"{shown(pool['peak_time'])}. The most seen in use was {pool['peak_in_use']:,}. "
        f"Jobs reserved {_hours(report)} address-hours in all."
    )
    chart = TimeChart(pool["reserved_over_time"], report["until"], "Addresses", pool["size"])
    return Section("The pool", [words, chart])


def _outcomes(report: Document) -> Section:
    jobs = report["jobs"]
    labels = {
        "asked": "Asked",
        "granted": "Granted",
        "used": "Granted, and seen to use addresses",
        "unused": "Granted, and never seen to use any",
        "too_short": "Granted, but too short to tell",
        "refused": "Refused, and never granted",
    }
    rows = [[label, f"{jobs[key]:,}", _share(jobs[key], jobs)] for key, label in labels.items()]
    note = "Use is sampled at each sweep, so a job that uses addresses only briefly can be missed."
    listing = Listing(["Outcome", "Jobs", "Share"], rows)
    return Section("Jobs", [listing, note] if jobs["asked"] else ["No job asked."])


def _quotas(quotas: list[Document]) -> Section:
    columns = {
        "quota": "Quota",
        "jobs": "Jobs",
        "median_peak": "Median peak",
        "p95_peak": "95th percentile",
        "highest_peak": "Highest",
        "jobs_at_quota": "Jobs at the quota",
    }
    rows = [[f"{row[key]:,}" for key in columns] for row in quotas]
    return Section(
        "Quota against peak use",
        [
            "The most addresses that each job was seen to use, for jobs that ran long enough.",
            Listing(list(columns.values()), rows, text_columns=0),
        ],
    )
