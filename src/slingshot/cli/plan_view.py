"""Words a plan, for a terminal and for a web page alike."""

from collections.abc import Iterator

from slingshot.admin.plan.advice import LEAST_GAIN
from slingshot.admin.plan.outlook import Document
from slingshot.admin.plan.replay import MAX_REFUSALS_LISTED
from slingshot.admin.sizing import SPARE_SHARE, TYPICAL_MAX_ADDRS
from slingshot.cli.period import shown
from slingshot.cli.sections import Lines, Listing, Page, Part, Section, TimeChart, percent
from slingshot.text import counted, duration

_REFUSALS_SHOWN = 10
_WEEK = 7 * 86400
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
    jobs = counted(plan["outcomes"]["all"]["jobs"], "job")
    subtitle = f"{jobs} from {shown(plan['since'])} to {shown(plan['until'])}"
    notices = [f"The advice may be off: {doubt}." for doubt in plan["doubts"]]
    if (span := plan["until"] - plan["since"]) < _WEEK:
        notices.append(f"These jobs span only {duration(span)}, which may miss your busiest time.")
    return Page("A plan for hardware collectives", subtitle, list(_sections(plan)), notices=notices)


def _sections(plan: Document) -> Iterator[Section]:
    if plan["changes"]:
        yield Section(f"Recommendation: {_action(plan)}", list(_change(plan)))
    elif plan["recommendation"]:
        yield Section("Recommendation: change nothing", list(_why_no_change(plan)))
    else:
        yield Section("No recommendation", [_why_none(plan)])
    if plan["settings"]["hwcoll_num_nodes"]:
        yield _with_these_settings(plan)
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
    chart = TimeChart(
        plan["reserved_over_time"], plan["until"], "Addresses reserved", settings["pool"]
    )
    return Section(
        "With the present settings",
        [
            f"hwcoll_num_nodes={settings['hwcoll_num_nodes']}, "
            f"hwcoll_addrs_per_job={settings['hwcoll_addrs_per_job']}{rules}.",
            Listing(["Outcome", "Jobs", "Share", "Node-hours", "Share"], rows),
            f"At most {peak:,} of {settings['pool']:,} addresses were reserved at once{when}.",
            *([chart] if peak else []),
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


def _action(plan: Document) -> str:
    actions = []
    for key, name in ("hwcoll_num_nodes", "threshold"), ("hwcoll_addrs_per_job", "quota"):
        if new := plan["changes"].get(key):
            old = plan["settings"][key]
            verb = "lower" if new < old else "raise" if old else "set"
            actions.append(
                f"{verb} the {name} to {counted(new, 'node') if 'nodes' in key else new}"
            )
    return ", and ".join(actions)


def _change(plan: Document) -> Iterator[Part]:
    changes, settings = plan["changes"], plan["settings"]
    lines = ["# slingshot.conf; then reload the daemon"]
    lines += [f"{key}={value}" for key, value in changes.items()]
    if threshold := changes.get("hwcoll_num_nodes"):
        lines += ["# plugstack.conf, in spank_slingshot's line", f"min_nodes={threshold}"]
    yield Lines(lines)
    yield _effect(plan)
    free = 1 - plan["with_recommendation"]["peak_addresses"] / settings["pool"]
    yield (
        f"At the peak, that leaves {percent(free)} of the pool free. HPE advises fewer addresses "
        f"than a job has nodes, and finds that {TYPICAL_MAX_ADDRS} are typically enough."
    )
    old, new = settings["hwcoll_addrs_per_job"], plan["recommendation"]["hwcoll_addrs_per_job"]
    if new < old:
        yield f"sacct cannot tell if jobs need more than {new}: see slingshot-admin report."
    elif new > old > 0:
        yield f"If Slurm has hwcoll licences, keep them to {settings['pool'] // new:,} or fewer."
    elif new > old and settings["rules"]:
        yield "Jobs that match no rule would then get collectives too."


def _effect(plan: Document) -> Listing:
    def column(served: Document, refused: int, peak: int) -> list[str]:
        return [
            f"{served['node_hours']:,.0f} ({percent(served['share_of_node_hours'])})",
            f"{served['jobs']:,} ({percent(served['share_of_jobs'])})",
            f"{refused:,}",
            f"{peak:,}",
        ]

    now, then = plan["outcomes"], plan["with_recommendation"]
    peak = f"Peak, of {plan['settings']['pool']:,} addresses"
    rows = zip(
        ["Node-hours served", "Jobs served", "Jobs refused", peak],
        column(now["served"], now["refused"]["jobs"], plan["peak_addresses"]),
        column(then["served"], 0, then["peak_addresses"]),
        strict=True,
    )
    return Listing(["In this period", "Present", "Recommended"], list(rows))


def _why_no_change(plan: Document) -> Iterator[str]:
    served, settings = plan["outcomes"]["served"], plan["settings"]
    yield (
        f"The present settings would have served {percent(served['share_of_node_hours'])} of the "
        "node-hours, and refused no job."
    )
    if plan["peak_addresses"] > settings["pool"] * (1 - SPARE_SHARE):
        yield f"At the peak under {SPARE_SHARE:.0%} of the pool was free, so watch for refusals."
    if any(row["jobs"] > served["jobs"] for row in plan["candidates"]):
        yield f"Serving more jobs would add under {LEAST_GAIN:.0%} of work, or cut the quota."


def _why_none(plan: Document) -> str:
    if all(row["hwcoll_num_nodes"] == 1 for row in plan["candidates"]):
        return "No job that may use collectives ran on more than one node."
    share = plan["outcomes"]["served"]["share_of_node_hours"]
    less = f" without serving less than the present {percent(share)} of the work" if share else ""
    lower = "Lower the rules' quotas, or keep" if plan["settings"]["rules"] else "Keep"
    return (
        f"No threshold and quota leave {SPARE_SHARE:.0%} of the pool free{less}. {lower} more "
        "jobs out with rules that have Addrs=0."
    )


def _assumptions(plan: Document) -> str:
    words = (
        "Every job that reaches the threshold asks for its usual quota when it starts, and holds "
        "it to its end. No other cluster uses the pool, and no job has a licence."
    )
    if running := plan["still_running"]:
        words += f" Still running, and counted to the end of the period: {counted(running, 'job')}."
    if zone := plan["time_zone"]:
        words += f" Local times were read in the time zone {zone}; set TZ if the cluster's differs."
    left_out = plan["rows_left_out"].items()
    if rows := [f"{counted(count, 'row')} {_LEFT_OUT[why]}" for why, count in left_out if count]:
        words += f" Left out: {', '.join(rows)}."
    return words
