"""Show the address pool, who uses it, our records, our nodes and the daemons.

It also lists the steps that wait for collectives, and changes nothing. An
orphan is a record that the next sweep would delete. If a source is down it
shows the rest and says so; if that source is Slurm or the fabric manager, it
exits 75. Run it as root or SlurmUser. Those in operators= of slingshot.conf get
the figures of a daemon's last sweep.

example:
  slingshot-admin status
"""

import argparse
from collections import Counter
from contextlib import suppress
from functools import cache, partial

from rich.text import Text

from slingshot import slurm
from slingshot.admin.status import Status, gather, gather_from_daemons
from slingshot.cli import options
from slingshot.cli.operators import as_operator
from slingshot.cli.output import console, print_json, print_table
from slingshot.cli.progress import progress_bar
from slingshot.config import Config, config_path, load_config
from slingshot.core.picture import OurRecord, Pool, Usage
from slingshot.errors import ConfigError, SlingshotError, TryAgain
from slingshot.protocol.health import (
    DaemonHealth,
    State,
    ask_all,
    awaited,
    describe_pause,
    health_of,
)
from slingshot.text import counted, duration, printable, user_name

_BAR_WIDTH = 60
_BAR_KINDS = ("in use", "green"), ("reserved but idle", "cyan"), ("free", "dim")
_STEPS_SHOWN = 3
_WAITING_SHOWN = 20
_DAEMON_STYLES = {
    State.OK: "green",
    State.PAUSED: "yellow",
    State.IMPAIRED: "yellow",
    State.UNREACHABLE: "red",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    options.add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    with as_operator(args, ConfigError) as daemons:
        status = gather_from_daemons(*daemons) if daemons else _gather(args)
    name_of = cache(user_name)
    for record in status.records or ():
        record.user = None if record.uid is None else name_of(record.uid)
    if args.json:
        print_json(status)
    else:
        _show_pool(status)
        _show_clusters(status)
        _show_records(status)
        _show_nodes(status)
        _show_daemons(status.daemons)
        _show_waiting(status.daemons)
    problems = {"the fabric manager": status.errors.fabric_manager, "Slurm": status.errors.slurm}
    if down := [f"no usable answer from {who}: {why}" for who, why in problems.items() if why]:
        raise TryAgain("\nand ".join(down))
    return 0


def _gather(args: argparse.Namespace) -> Status:
    try:
        config = load_config(args.config, check_files=True)
    except ConfigError:
        if config_path(args.config).exists():
            _show_refused_reloads(args)
        raise
    find_daemons = partial(options.daemons_or_local, args, config)
    with progress_bar("Reading records") as show:
        return gather(config, slurm.connect(config), find_daemons, show)


def _show_refused_reloads(args: argparse.Namespace) -> None:
    """A mistake in the file stops this command too, but should not hide how the daemons took it."""
    with suppress(SlingshotError):
        answers = ask_all(options.daemons(args), "status")
        if any(answer.document.get("reload", {}).get("error") for answer in answers):
            status = Status(daemons=[*map(health_of, answers)])
            if args.json:
                print_json(status)
            else:
                _show_daemons(status.daemons)


def _heading(title: str, summary: str | Text = "", *, first: bool = False) -> None:
    line = Text.assemble("" if first else "\n", (title, "bold"), ": " if summary else "", summary)
    console().print(line)


def _unknown(why: str) -> Text:
    return Text(f"unknown, because {why}", "red")


def _show_pool(status: Status) -> None:
    out, pool = console(), status.pool
    if not pool:
        why = "the fabric manager gave no usable answer"
        why = f"the daemon at {status.source} has not finished a sweep" if status.source else why
        _heading("Pool", _unknown(why if status.fm_url else str(Config().why_disabled)), first=True)
    else:
        share = f"{pool.reserved / pool.size:.0%}"
        summary = f"{pool.reserved:,} of {pool.size:,} addresses reserved ({share})"
        _heading("Pool", summary, first=True)
        _show_bar(pool)
        if status.source:
            age = duration(status.age_seconds or 0)
            out.print(f"The daemon at {status.source} read this {age} ago, or later.")
            if any(not usage.ours for usage in status.clusters or ()):
                out.print("What other clusters have in use may be older.")
        if pool.unread_records:
            missing = counted(pool.unread_records, "record")
            out.print(f"The sums leave out {missing} that could not be read.", style="red")
        if pool.reserved > pool.size:
            out.print("More is reserved than pool_size allows; check that key.", style="yellow")
    if status.trial:
        out.print(f"This software is {status.trial}.")
    if status.pool_share:
        ours = next((usage.reserved for usage in status.clusters or () if usage.ours), None)
        held = "" if ours is None else f", and has {ours:,}"
        out.print(f"This cluster may reserve {status.pool_share:,} (pool_share){held}.")
    if status.licences and status.licences.total:
        licences = counted(status.licences.total, "hwcoll licence")
        out.print(f"{status.licences.addresses:,} addresses are kept for jobs with the {licences}.")


def _show_bar(pool: Pool) -> None:
    out, parts = console(), (pool.in_use, max(pool.reserved - pool.in_use, 0), pool.free)
    marks = "█▒·" if out.is_terminal and out.encoding.startswith("utf") else "#=."
    cells = bar_cells(parts, max(min(_BAR_WIDTH, out.width - 2), 10))
    bar, legend = Text(), []
    for mark, count, (meaning, style), part in zip(marks, cells, _BAR_KINDS, parts, strict=True):
        bar.append(mark * count, style)
        legend.append(Text.assemble((mark, style), f" {part:,} {meaning}"))
    out.print(Text.assemble("[", bar, "]\n ", Text("   ").join(legend)))


def bar_cells(parts: tuple[int, ...], width: int) -> list[int]:
    """Each part's share of the width. Whatever is not zero shows."""
    cells = [max(round(width * part / sum(parts)), 1) if part else 0 for part in parts]
    cells[cells.index(max(cells))] += width - sum(cells)
    return cells


def _show_clusters(status: Status) -> None:
    if not status.pool or not status.clusters:
        return
    _heading("Usage by cluster")
    print_table(
        ["CLUSTER", "RECORDS", "RESERVED", "IN USE", "OF POOL"],
        (
            [
                _owner(usage, status.cluster),
                *(f"{number:,}" for number in (usage.records, usage.reserved, usage.in_use)),
                f"{usage.reserved / status.pool.size:.1%}",
            ]
            for usage in status.clusters
        ),
    )


def _owner(usage: Usage, our_cluster: str | None) -> str:
    if usage.cluster and usage.cluster == our_cluster:
        return f"{usage.cluster} (ours)" if usage.ours else f"{usage.cluster} (Slurm's plugin)"
    return usage.cluster or "other"


def _show_records(status: Status) -> None:
    if not status.pool:
        return
    if status.records is None:
        _heading("Our records", _unknown("neither Slurm nor a daemon named the cluster"))
        return
    orphans = sum(bool(record.orphan) for record in status.records)
    summary = Text(f"{len(status.records):,}" if status.records else "none")
    if orphans:
        summary.append(f", {counted(orphans, 'orphan')} for the next sweep to delete", "yellow")
    if strangers := sum(bool(record.stranger) for record in status.records):
        summary.append(f", {strangers:,} of another cluster with our name; run doctor", "red")
    _heading("Our records", summary)
    if status.records:
        columns = ["NAME", "JOB", "USER", "STATE", "NODES", "STEPS", "ADDRS", "RULE"]
        columns = columns if status.rules else columns[:-1]
        print_table(columns, (_record_row(record)[: len(columns)] for record in status.records))


def _record_row(record: OurRecord) -> list[object]:
    # There is a reason only if Slurm answered. No state then means that it has forgotten the job.
    state = Text(printable(record.state or ("gone" if record.reason else "unknown"), 40))
    if record.orphan:
        state = Text(f"{state} (orphan)", "yellow")
    elif record.stranger:
        state = Text("a namesake's", "red")
    steps = [printable(step, 24) for step in record.steps or ()]
    more = f" +{len(steps) - _STEPS_SHOWN}" if len(steps) > _STEPS_SHOWN else ""
    return [
        record.name,
        record.job,
        record.user or "-",
        state,
        record.nodes or "-",
        "?" if record.steps is None else ",".join(steps[:_STEPS_SHOWN]) + more or "-",
        "?" if record.reserved is None else f"{record.in_use}/{record.reserved}",
        record.rule or "-",
    ]


def _show_nodes(status: Status) -> None:
    if status.nodes is None:
        why = "gave no usable answer" if status.errors.slurm else "hides them (PrivateData)"
        _heading("Nodes", _unknown(f"Slurm {why}"))
        return
    counts = [f"{count:,} {state.replace('_', ' ')}" for state, count in status.nodes.items()]
    _heading("Nodes", ", ".join(counts) or "none")


def _show_daemons(healths: list[DaemonHealth]) -> None:
    _heading("Daemons")
    print_table(
        ["ADDRESS", "STATE", "VERSION", "UP", "LAST GOOD SWEEP", "QUEUED"],
        map(_daemon_row, healths),
    )
    for health in healths:
        if health.pause:
            console().print(f"{health.address} is {describe_pause(health.pause)}", style="yellow")
        for problem in health.problems:
            line = problem if health.address in problem else f"{health.address}: {problem}"
            console().print(line, style=_DAEMON_STYLES[health.state])


def _show_waiting(healths: list[DaemonHealth]) -> None:
    causes = sum((Counter(health.waiting_by_cause) for health in healths), Counter[str]())
    if not causes:
        return
    counts = (f"{count:,} for {awaited(code)}" for code, count in causes.most_common())
    _heading("Waiting steps", Text(", ".join(counts), "yellow"))
    steps = [step for health in healths for step in health.waiting or ()]
    oldest = sorted(steps, key=lambda step: -step.seconds)[:_WAITING_SHOWN]
    print_table(
        ["JOB", "STEP", "USER", "WAITED", "LEFT", "WAITS FOR"],
        (
            [
                *(step.job, step.step, user_name(step.uid)),
                *(duration(step.seconds), duration(step.seconds_left), awaited(step.code)),
            ]
            for step in oldest
        ),
    )
    if (more := causes.total() - len(oldest)) > 0:
        console().print(f"and {more:,} more that began later")


def _daemon_row(health: DaemonHealth) -> list[object]:
    age, queued = health.last_good_sweep_age_seconds, health.queued_releases
    no_sweep = "-" if queued is None else "none yet"
    return [
        health.address,
        Text(health.state, _DAEMON_STYLES[health.state]),
        health.version or "-",
        "-" if health.uptime_seconds is None else duration(health.uptime_seconds),
        no_sweep if age is None else f"{duration(age)} ago",
        "-" if queued is None else queued,
    ]
