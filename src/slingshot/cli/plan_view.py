"""Words a plan, for a terminal and for a web page alike."""

from collections.abc import Iterator

from slingshot.admin.plan.outlook import Document
from slingshot.admin.plan.replay import MAX_REFUSALS_LISTED
from slingshot.admin.sizing import SPARE_SHARE, TYPICAL_MAX_ADDRS
from slingshot.cli.period import shown
from slingshot.cli.sections import Listing, Page, Section, TimeChart, percent
from slingshot.text import counted

_REFUSALS_SHOWN = 10
_OUTCOMES = {
    "served": "Served",
    "refused": "Refused: pool full",
    "too_small": "Below the threshold",
    "no_quota": "Given no addresses",
}
_LEFT_OUT = {
    "steps": "for steps",
    "never_ran": "for jobs that never ran or took no time",
    "repeated": "that repeat another",
}


def page(plan: Document) -> Page:
    title = "A plan for hardware collectives"
    return Page(title, subtitle(plan), list(sections(plan)), headlines(plan))


def subtitle(plan: Document) -> str:
    jobs = counted(plan["outcomes"]["all"]["jobs"], "job")
    return f"{jobs} from {shown(plan['since'])} to {shown(plan['until'])}"


def headlines(plan: Document) -> list[tuple[str, str]]:
    if not plan["settings"]["hwcoll_num_nodes"]:
        return []
    outcomes = plan["outcomes"]
    return [
        (percent(outcomes["served"]["share_of_node_hours"]), "of node-hours served"),
        (percent(outcomes["served"]["share_of_jobs"]), "of jobs served"),
        (f"{outcomes['refused']['jobs']:,}", "jobs refused"),
        (f"{plan['peak_addresses']:,}", f"peak of {plan['settings']['pool']:,} addresses"),
    ]


def sections(plan: Document) -> Iterator[Section]:
    if plan["settings"]["hwcoll_num_nodes"]:
        yield _with_these_settings(plan)
    else:
        yield Section("With these settings", ["hwcoll_num_nodes is not set, so no job is served."])
    if plan["settings"]["rules"] and plan["settings"]["hwcoll_num_nodes"]:
        rows = [
            [row["rule"] or "(no rule)", *_numbers(row, "addresses", "served", "refused")]
            for row in plan["by_rule"]
        ]
        yield Section("By rule", [Listing(["Rule", "Quota", "Served", "Refused"], rows)])
    if plan["refused_jobs"]:
        yield _refused(plan)
    if plan["candidates"]:
        yield _candidates(plan)
    yield Section("Recommendation", [_recommendation(plan)])
    yield Section("Assumptions", [_assumptions(plan)])


def _numbers(row: Document, *keys: str) -> list[str]:
    return ["any" if row[key] is None else f"{row[key]:,.0f}" for key in keys]


def _with_these_settings(plan: Document) -> Section:
    settings, peak = plan["settings"], plan["peak_addresses"]
    rules = f", and {counted(settings['rules'], 'rule')}" if settings["rules"] else ""
    rows = [
        [
            label,
            *(f"{part['jobs']:,}", percent(part["share_of_jobs"])),
            *(f"{part['node_hours']:,.0f}", percent(part["share_of_node_hours"])),
        ]
        for name, label in _OUTCOMES.items()
        if (part := plan["outcomes"][name])["jobs"] or name != "no_quota"
    ]
    when = f", first on {shown(plan['peak_time'])}" if peak else ""
    return Section(
        "With these settings",
        [
            f"hwcoll_num_nodes={settings['hwcoll_num_nodes']}, "
            f"hwcoll_addrs_per_job={settings['hwcoll_addrs_per_job']}{rules}.",
            Listing(["Outcome", "Jobs", "Share", "Node-hours", "Share"], rows),
            f"At most {peak:,} of {settings['pool']:,} addresses were reserved at once{when}.",
            TimeChart(plan["reserved_over_time"], plan["until"], "Addresses", settings["pool"]),
        ],
    )


def _refused(plan: Document) -> Section:
    rows = [
        [row["job"] or "-", shown(row["start"]), *_numbers(row, "nodes", "addresses", "free")]
        for row in plan["refused_jobs"][:_REFUSALS_SHOWN]
    ]
    listing = Listing(["Job", "Start", "Nodes", "Quota", "Free then"], rows, text_columns=2)
    more = plan["outcomes"]["refused"]["jobs"] - len(rows)
    rest = [f"And {more:,} more; --json lists up to {MAX_REFUSALS_LISTED:,}."]
    return Section("Jobs that would have been refused", [listing, *(rest if more else [])])


def _candidates(plan: Document) -> Section:
    found = plan["candidates"]
    rows = [
        [
            *_numbers(row, "hwcoll_num_nodes"),
            *(percent(row["share_of_jobs"]), percent(row["share_of_node_hours"])),
            *_numbers(row, "peak_jobs", "largest_quota", "advised_quota"),
        ]
        for row in found
    ]
    columns = ["Threshold", "Jobs", "Node-hours", "Most at once", "Largest quota", "Advised quota"]
    rules = " Jobs that match a rule keep its quota." if plan["settings"]["rules"] else ""
    return Section(
        "Other thresholds",
        [
            "The share of all work that reaches each threshold, and the largest quota with which "
            f"none of those jobs would have been refused.{rules}",
            Listing(columns, rows, text_columns=0),
        ],
    )


def _recommendation(plan: Document) -> str:
    if best := plan["recommendation"]:
        return (
            f"Set hwcoll_num_nodes={best['hwcoll_num_nodes']} and "
            f"hwcoll_addrs_per_job={best['hwcoll_addrs_per_job']}. That would have left at least "
            f"{SPARE_SHARE:.0%} of the pool free. It follows HPE's advice that a job's nodes "
            f"outnumber its addresses, and that it typically needs at most {TYPICAL_MAX_ADDRS}."
        )
    if not plan["candidates"]:
        return "None: no job that may use collectives ran on more than one node."
    if any(row["advised_quota"] is None for row in plan["candidates"]):
        return "None: every job that is large enough takes its quota from a rule."
    return (
        f"None: no threshold leaves {SPARE_SHARE:.0%} of the pool free. Lower the rules' quotas, "
        "or keep more jobs out with rules that have Addrs=0."
    )


def _assumptions(plan: Document) -> str:
    words = (
        "Every job that reaches the threshold asks for its usual quota when it starts, and holds "
        "it to its end. No other cluster uses the pool, and no job has a licence."
    )
    if running := plan["still_running"]:
        words += f" Still running, and counted to the end of the period: {counted(running, 'job')}."
    if shared := plan["shared_ids"]:
        words += f" Counted as several jobs, since their rows differ: {counted(shared, 'job id')}."
    left_out = plan["rows_left_out"].items()
    if rows := [f"{counted(count, 'row')} {_LEFT_OUT[why]}" for why, count in left_out if count]:
        words += f" Left out: {', '.join(rows)}."
    return words
