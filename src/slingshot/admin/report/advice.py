"""Whether a report's figures call for another pool or quota. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from slingshot.admin.report.tally import FATES
from slingshot.admin.sizing import SPARE_SHARE, TYPICAL_MAX_ADDRS
from slingshot.errors import Code, Limit
from slingshot.protocol.health import Document
from slingshot.text import counted

_ENOUGH_JOBS = 20
_ENOUGH_RECORDED = 0.8
_MORE_THAN_CHANCE = 3  # jobs
_NOTABLE_SHARE = 0.001  # of the jobs, or of the node-hours
_NO_ROOM = Code.POOL_FULL, Code.LICENSED_ONLY
_OF_SETTINGS = *_NO_ROOM, Code.IMPOSSIBLE, Code.ABOVE_QUOTA


class Change(NamedTuple):
    subject: str
    action: str  # names the setting
    reason: str


def advise(report: Document) -> Document:
    """The verdict is `change`, `keep` or `unknown`."""
    doubt = _doubt(report)
    causes = [cause for cause in report["causes"] if cause["code"] in _OF_SETTINGS]
    notable = [cause for cause in causes if _is_notable(cause, report, is_thin=bool(doubt))]
    found = [change for cause in notable for change in _remedies(cause, report)]
    found += _larger_quotas(report, any(cause["code"] in _NO_ROOM for cause in causes))
    if changes := {change.action: change._asdict() for change in found}:
        notes = [f"The evidence is thin: {doubt}."] if doubt else []
        notes.append("Try a quota or pool_share on past jobs first, with slingshot-admin plan.")
        return {"verdict": "change", "changes": list(changes.values()), "notes": notes}
    if not doubt and report["jobs"]["granted"] < _ENOUGH_JOBS:
        doubt = f"fewer than {_ENOUGH_JOBS} jobs were granted"
    if doubt:
        note = f"The evidence is too thin: {doubt}. slingshot-admin plan can replay past jobs."
        return {"verdict": "unknown", "changes": [], "notes": [note]}
    return {"verdict": "keep", "changes": [], "notes": list(_why_keep(report, causes))}


def jobs_of(cause: Document) -> int:
    return sum(cause[fate] for fate in FATES.values())


def _doubt(report: Document) -> str | None:
    if report["coverage"]["share"] < _ENOUGH_RECORDED:
        return "much of the period was not recorded"
    if report["problems"]:
        return "a history is missing or incomplete"
    if report["jobs"]["asked"] < _ENOUGH_JOBS:
        return f"fewer than {_ENOUGH_JOBS} jobs asked"
    return None


def _is_notable(cause: Document, report: Document, is_thin: bool) -> bool:
    # A cause that no job was refused for is what jobs waited for.
    if is_thin and (jobs_of(cause) or report["jobs"]["waited"]) < _MORE_THAN_CHANCE:
        return False
    return bool(
        jobs_of(cause) > _NOTABLE_SHARE * report["jobs"]["asked"]
        or cause["node_hours"] > _NOTABLE_SHARE * report["node_hours"]["eligible"]
    )


def _is_crowded(pool: Document) -> bool:
    return bool(pool["size"] and pool["peak_reserved"] > pool["size"] * (1 - SPARE_SHARE))


def _remedies(cause: Document, report: Document) -> Iterator[Change]:
    code, limit, pool = cause["code"], cause["limit"], report["pool"]
    if code == Code.IMPOSSIBLE:
        reason = "A quota that is larger than pool_size or pool_share can never be granted."
        yield Change("a quota", "lower hwcoll_addrs_per_job or the rule's Addrs", reason)
    elif code == Code.ABOVE_QUOTA:
        reason = "Jobs required more than their cap, or than their first step had asked for."
        yield Change("a cap", "review hwcoll_max_addrs_per_job and the rules' MaxAddrs", reason)
    elif code == Code.LICENSED_ONLY or limit == Limit.UNLICENSED:
        reason = "Licences keep addresses from other jobs even while idle; see slurm.conf."
        yield Change(
            "the licences", "lower Licenses=hwcoll, or have more jobs use a licence", reason
        )
    elif limit == Limit.SHARE:
        reason = "This cluster's share was used up. All clusters' shares must fit in pool_size."
        yield Change("pool_share", "raise pool_share, if other clusters can spare it", reason)
    elif _is_crowded(pool):
        yield _smaller_demand(report)
    elif limit == Limit.POOL:
        reason = (
            "The fabric had no room, though this cluster's recorded peak is "
            f"{pool['peak_reserved']:,}. Others held the rest, or pool_size is too high."
        )
        yield Change("pool_share", "check pool_size, and give each cluster a pool_share", reason)
    else:
        reason = "Jobs found no room, and the history does not say under which limit."
        yield Change("a limit", "review pool_share and Licenses=hwcoll", reason)


def _smaller_demand(report: Document) -> Change:
    full = "This cluster's jobs nearly filled the pool"
    roomy = [row for row in report["quotas"] if row["p95_peak"] < row["quota"] > 1]
    if not roomy:
        reason = f"{full}, and no quota was seen to be too large. Fewer jobs would then ask."
        return Change("the threshold", "raise hwcoll_num_nodes", reason)
    row = max(roomy, key=lambda row: row["jobs"] * (row["quota"] - row["p95_peak"]))
    reason = (
        f"{full}. Of those with a quota of {row['quota']:,}, 95% were seen to use at most "
        f"{row['p95_peak']:,}. Peaks are lower bounds, so leave a margin: use is only sampled, and "
        "libfabric 2.0 and later may free addresses before they are seen."
    )
    return Change("a quota", f"lower {_setting_of(row)}", reason)


def _larger_quotas(report: Document, lacked_room: bool) -> Iterator[Change]:
    for row in report["quotas"]:
        if row["p95_peak"] < row["quota"] or row["jobs_at_quota"] < _MORE_THAN_CHANCE:
            continue
        reason = (
            f"{row['jobs_at_quota']:,} of {counted(row['jobs'], 'job')} reached their quota of "
            f"{row['quota']:,}, and may have needed more."
        )
        if row["quota"] >= TYPICAL_MAX_ADDRS or lacked_room or _is_crowded(report["pool"]):
            cap = _setting_of(row, "hwcoll_max_addrs_per_job", "MaxAddrs")
            yield Change("a cap", f"raise {cap}", f"{reason} They could then use --hwcoll-addrs.")
        else:
            bounds = f"Keep it below hwcoll_num_nodes, and to {TYPICAL_MAX_ADDRS} at most."
            yield Change("a quota", f"raise {_setting_of(row)}", f"{reason} {bounds}")


def _setting_of(row: Document, key: str = "hwcoll_addrs_per_job", rule_key: str = "Addrs") -> str:
    if len(row["rules"]) != 1 or (rule := row["rules"][0]) is None:
        return f"{key} or the rule's {rule_key}"
    return f"{rule_key} of rule {rule}" if rule else key


def _why_keep(report: Document, causes: list[Document]) -> Iterator[str]:
    if causes:
        yield f"No limit cost more than {_NOTABLE_SHARE:.1%} of the jobs or of the node-hours."
    else:
        yield "No job was refused for lack of room, and few or none were seen to reach their quota."
    if len(causes) < len(report["causes"]):
        yield "A larger pool or quota would not have prevented the other refusals."
    if _is_crowded(report["pool"]):
        yield f"At the peak under {SPARE_SHARE:.0%} of the pool was free, so watch for refusals."
