"""Words a report, for a terminal, a web page and a spreadsheet."""

import csv
import re
import sys
from collections.abc import Iterator, Sized

from slingshot.admin.report.tally import FATES
from slingshot.cli.period import shown
from slingshot.cli.sections import Band, Listing, Page, Part, Section, TimeChart, percent
from slingshot.errors import CAUSES, LIMITS
from slingshot.history.rows import POOL_SAMPLE_SECONDS
from slingshot.protocol.health import Document
from slingshot.text import capitalised, counted, duration, printable

_LEADING_CAUSES = 3  # more would push the advice off the first screen
_EVENTS_SHOWN = 20
_CSV_COUNTS = "asked", "granted", "used", "unused", "too_short", "refused"
_CSV_LATER_COUNTS = *FATES.values(), "waited", "at_quota"
_VERDICTS = {"keep": "no pool or quota needs to change", "unknown": "too little to go on"}


def page(report: Document) -> Page:
    cluster = printable(report["cluster"] or "(unknown)", 64)
    subtitle = f"Cluster {cluster}, from {shown(report['since'])} to {shown(report['until'])}"
    notices = [" ".join(found)] if (found := warnings(report)) else []
    sections = list(_sections(report))
    return Page("Use of hardware collectives", subtitle, sections, _headlines(report), notices)


def warnings(report: Document) -> list[str]:
    """Why jobs may be missing."""
    found, coverage = [], report["coverage"]
    if coverage["partial"]:
        words = "None of this period is known to have been recorded, so jobs may be missing"
        if coverage["share"]:
            length = duration(sum(gap["until"] - gap["since"] for gap in coverage["gaps"]))
            part = f"{length} of it ({percent(1 - coverage['share'])})"
            words = f"This period is only partly covered: jobs may be missing for {part}"
        if report["known_since"] > report["since"] + POOL_SAMPLE_SECONDS:
            words += f"; the history has nothing before {shown(report['known_since'])}"
        found.append(f"{words}.")
    return found + [f"A history may be missing: {printable(p)}." for p in report["problems"]]


def print_csv(report: Document) -> None:
    """One row for each group, or one for all jobs."""
    rows: list[Document] = report["groups"] if report["by"] else [report | {"name": "all"}]
    out, codes = csv.writer(sys.stdout), sorted(report["refusals"])
    hours = "eligible", "served", "share", "jobs_left_out"
    out.writerow(
        [
            *(report["by"] or "jobs", *_CSV_COUNTS, "address_hours"),
            *(*_CSV_LATER_COUNTS, "longest_wait", *(f"node_hours_{key}" for key in hours)),
            *(_cell(f"refused_{code}") for code in codes),
        ]
    )
    out.writerows(
        [
            *(_cell(_name(row)), *map(row["jobs"].get, _CSV_COUNTS), row["address_hours"]),
            *(*map(row["jobs"].get, _CSV_LATER_COUNTS), row["longest_wait"]),
            *map(row["node_hours"].get, hours),
            *(row["refusals"].get(code, 0) for code in codes),
        ]
        for row in rows
    )


def _cell(text: str) -> str:
    """Unless it starts with a letter, a spreadsheet might take it for a formula or a number."""
    # In many countries, a spreadsheet begins a new cell at a semicolon.
    text = re.sub(r';(?=[ "]*[-+=@])', ";'", printable(text))
    return text if text[:1].isalpha() or text in ("(unknown)", "(no rule)") else f"'{text}"


def _name(row: Document) -> str:
    return "(unknown)" if row["name"] is None else row["name"] or "(no rule)"


def _hours(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.{2 if 0 < hours < 100 else 0}f}"


def _served(row: Document) -> str:
    hours = row["node_hours"]
    if hours["share"] is None:
        return "unknown" if hours["jobs_left_out"] else "-"
    if (hours["refused_jobs_left_out"] or hours["interrupted_runs"]) and hours["share"]:
        return f"<{max(hours['share'], 0.001):.1%}"
    return percent(hours["share"])


def _headlines(report: Document) -> list[tuple[str, str]]:
    jobs = report["jobs"]
    if not (jobs["asked"] or report["node_hours"]["eligible"]):
        return []
    or_more = "+" if jobs["fate_unknown"] else ""
    return [
        (_served(report), "of eligible node-hours had collectives"),
        (f"{jobs['asked']:,}", "jobs asked for them"),
        (f"{jobs['failed']:,}{or_more}", "failed for lack of them"),
        (f"{jobs['ran_without']:,}{or_more}", "ran without them"),
    ]


def _sections(report: Document) -> Iterator[Section]:
    yield Section("What jobs got", list(_in_short(report)))
    yield _advice(report["advice"])
    yield _pool(report)
    if len(report["causes"]) > _LEADING_CAUSES + 1:
        yield Section("All causes", [_causes(report, report["causes"])])
    if report["jobs"]["asked"]:
        yield _outcomes(report)
    if report["quotas"]:
        yield _quotas(report["quotas"])
    yield from _events(report)
    if report["groups"]:
        yield _groups(report)


def _advice(advice: Document) -> Section:
    changes = [f"{capitalised(one['action'])}. {one['reason']}" for one in advice["changes"]]
    subjects = ", ".join(dict.fromkeys(one["subject"] for one in advice["changes"]))
    verdict = _VERDICTS.get(advice["verdict"], f"change {subjects}")
    return Section(f"Advice: {verdict}", [*changes, " ".join(advice["notes"])])


def _in_short(report: Document) -> Iterator[Part]:
    yield " ".join([*_node_hours(report), *_jobs(report)])
    causes = report["causes"]
    if len(causes) > _LEADING_CAUSES + 1:
        causes, rest = causes[:_LEADING_CAUSES], causes[_LEADING_CAUSES:]
        sums = {key: sum(row[key] for row in rest) for key in (*FATES.values(), "node_hours")}
        causes.append(sums | {"words": f"{len(rest):,} other causes, listed below"})
    if causes:
        yield _causes(report, causes)


def _node_hours(report: Document) -> Iterator[str]:
    hours = report["node_hours"]
    if hours["share"] is not None:
        yield (
            f"{_hours(hours['served'])} of {_hours(hours['eligible'])} eligible node-hours had "
            f"collectives ({percent(hours['share'])}); jobs that never asked are not counted."
        )
    if count := hours["jobs_left_out"]:
        jobs = f"{counted(count, 'job')} of unknown size or end"
        if hours["share"] is None:
            yield f"The share of node-hours that had collectives is unknown, with {jobs}."
        else:
            effect = "is too high" if hours["refused_jobs_left_out"] else "may be wrong"
            yield f"That share leaves out {jobs}, so it {effect}."
    if (count := hours["interrupted_runs"]) and hours["share"]:
        yield f"It counts as served the later steps that were refused in {counted(count, 'job')}."


def _jobs(report: Document) -> Iterator[str]:
    jobs = report["jobs"]
    if not jobs["asked"]:
        none = "No new job" if report["node_hours"]["eligible"] else "No job"
        yield (
            f"{none} was recorded, but some may have asked."
            if warnings(report)
            else f"{none} asked."
        )
        return
    yield (
        f"Of {counted(jobs['asked'], 'job')}, {jobs['failed']:,} failed for lack of collectives "
        f"and {jobs['ran_without']:,} ran without."
    )
    if jobs["fate_unknown"]:
        yield f"For {jobs['fate_unknown']:,} more, it is unknown which."
    if jobs["waited"]:
        yield f"{jobs['waited']:,} waited, the longest for {duration(report['longest_wait'])}."
    if jobs["at_quota"]:
        yield f"{jobs['at_quota']:,} reached their quota."


def _causes(report: Document, causes: list[Document]) -> Listing:
    fates = {"failed": "Failed", "ran_without": "Ran without"}
    if report["jobs"]["fate_unknown"]:
        fates["fate_unknown"] = "Unknown"
    or_more = "+" if report["node_hours"]["refused_jobs_left_out"] else ""
    rows = [
        [
            row.get("words") or _why(row),
            *(f"{row[key]:,}" for key in fates),
            _hours(row["node_hours"]) + or_more,
        ]
        for row in causes
    ]
    return Listing(["Why", *fates.values(), "Node-hours missed"], rows)


def _why(cause: Document) -> str:
    words = LIMITS.get(cause["limit"]) or CAUSES.get(cause["code"], "another cause")
    return f"{capitalised(words)} ({printable(cause['code'], 40)})"


def _spans(report: Document) -> Iterator[tuple[Band, str | None]]:
    for one in report["outages"]:
        yield Band("outage", one["since"], one["until"]), one["detail"]
    for one in report["pauses"]:
        yield Band("pause", one["since"], one["until"]), one["detail"]
    for one in report["coverage"]["gaps"]:
        yield Band("gap", one["since"], one["until"]), one["detail"]


def _pool(report: Document) -> Section:
    pool, bands = report["pool"], [band for band, _ in _spans(report)]
    words = "No reservation was recorded." if warnings(report) else "No address was reserved."
    if pool["peak_reserved"]:
        size = f" of {pool['size']:,}" if pool["size"] else ""
        words = (
            f"At most {pool['peak_reserved']:,}{size} addresses were reserved at once, first on "
            f"{shown(pool['peak_time'])}. Address-hours came to {_hours(report['address_hours'])}."
        )
        if size:  # or no sweep was recorded
            words += f" The most that a sweep saw in use was {pool['peak_in_use']:,}."
    points = pool["reserved_over_time"]
    chart = TimeChart(points, report["until"], "Addresses reserved", pool["size"], bands)
    return Section("The pool", [words, chart] if pool["peak_reserved"] or bands else [words])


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
    rows = [
        [label, f"{jobs[key]:,}", percent(jobs[key] / jobs["asked"])]
        for key, label in labels.items()
    ]
    return Section("Jobs", [Listing(["Outcome", "Jobs", "Share"], rows), report["use_caveat"]])


def _events(report: Document) -> Iterator[Section]:
    if spans := sorted(_spans(report), key=lambda pair: pair[0].since - pair[0].until):
        longest = sorted(spans[:_EVENTS_SHOWN], key=lambda pair: pair[0].since)
        rows = [
            [shown(since), f"{kind.title()} of {duration(max(until - since, 1))}", detail or "-"]
            for (kind, since, until), detail in longest
        ]
        recorded = f"{percent(report['coverage']['share'])} of the period was recorded."
        listing = Listing(["From", "What", "Why"], rows, 3)
        yield Section("Outages, pauses and gaps", [recorded, listing, *_more(spans, "shorter")])
    if actions := report["actions"]:
        rows = [
            [shown(one["time"]), one["action"], one["user"] or "-", one["detail"] or "-"]
            for one in actions[-_EVENTS_SHOWN:]
        ]
        listing = Listing(["Time", "Action", "By", "Detail"], rows, 4)
        yield Section("What administrators did", [listing, *_more(actions, "earlier")])


def _more(events: Sized, which: str) -> list[str]:
    more = len(events) - _EVENTS_SHOWN
    return [f"And {more:,} {which}; --json lists all."] if more > 0 else []


def _groups(report: Document) -> Section:
    title = "QOS" if report["by"] == "qos" else report["by"]
    counts = {
        "asked": "Asked",
        "granted": "Granted",
        "used": "Seen in use",
        "failed": "Failed",
        "ran_without": "Ran without",
    }
    if report["jobs"]["fate_unknown"]:
        counts["fate_unknown"] = "Unknown"
    rows = [
        [
            *(_name(row), *(f"{row['jobs'][key]:,}" for key in counts)),
            *(_served(row), _hours(row["address_hours"])),
        ]
        for row in report["groups"]
    ]
    columns = [capitalised(title), *counts.values(), "Node-hours served", "Address-hours"]
    return Section(f"By {title}", [Listing(columns, rows)])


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
