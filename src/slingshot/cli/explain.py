"""Say whether a job got hardware collectives, why, and what to do about it.

JOB is a job id, an array element (44_3), a part of a heterogeneous job (51+1)
or, from Slurm 26.05, a SLUID. The answer comes from Slurm and from the daemons'
history, so it works after restarts and after Slurm has forgotten the job. It
says so if the cause is not known, or if the history has gaps.

Users may ask about their own jobs; root, SlurmUser and operators about any. It
needs no slingshot.conf.

example:
  slingshot-admin explain 4711
"""

import argparse
import time
from collections.abc import Iterator

from rich.text import Text

from slingshot.admin.explain.account import Account, Topic, account_for
from slingshot.admin.explain.cause import Kind
from slingshot.admin.explain.evidence import Attempt, Step, ask_daemons, widest_view
from slingshot.cli import options
from slingshot.cli.output import console, print_json, print_table
from slingshot.concurrency.runtime import SYSTEM
from slingshot.errors import ConfigError, SlingshotError, SlurmError, TryAgain, UsageError
from slingshot.events import Deleter
from slingshot.model import MAX_ID, NEXT_STEP
from slingshot.protocol import discovery
from slingshot.protocol.client import Client
from slingshot.protocol.health import Document, awaited
from slingshot.protocol.wire import ReplyStatus
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.job_ids import WrittenJob
from slingshot.slurm.job_view import look_up
from slingshot.slurm.plugstack import PluginSettings
from slingshot.text import counted, duration, printable, user_name

# The cause says all that these notes do.
_IMPLIED = Topic.PENDING, Topic.LARGE_ENOUGH


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="such as 4711, 44_3, 51+1 or a SLUID")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    options.add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    written = WrittenJob.parse(args.job) or WrittenJob.parse_sluid(args.job)
    if not written:
        raise UsageError(
            f'"{printable(args.job, 60)}" is not a job', remedy="write 4711, 44_3 or 51+1"
        )
    # Both of these ask Slurm. Side by side, an outage costs one wait and not two.
    finding = SYSTEM.background(lambda: discovery.find(options.overrides(args)), "discovery")
    view = look_up(SlurmCommands(own_jobs_only=True), written)
    client, plugin, plugin_problem = None, PluginSettings(), None
    try:
        plugin = finding.result()
        client = Client(plugin)
    except ConfigError as error:
        plugin_problem = f"from this host, srun cannot ask for collectives: {error}"
    except SlurmError as error:
        raise SlurmError(
            f"cannot find the daemon without Slurm, so name it with --server: {error}"
        ) from None

    view = widest_view(view, written, client)
    answers = ask_daemons(view, client) if client else []
    account = account_for(view, answers, plugin, plugin_problem)
    if args.json:
        print_json(account)
    else:
        _show(account)
    if account.user or account.steps or account.runs or account.waiting:
        return 0
    if view.error or any(answer.error for answer in answers):
        raise TryAgain(f"found nothing on job {written}, but not every source answered")
    if account.cause.code == Kind.NOT_FOUND:
        raise SlingshotError(f"found nothing on job {written}", remedy="check the id")
    raise SlingshotError(f"found nothing on job {written}, but the history may be incomplete")


def _show(account: Account) -> None:
    out = console()
    title = Text(f"Job {account.job}", style="bold")
    element = f" ({account.array_element})" if account.array_element else ""
    facts = [account.state, None if account.nodes is None else counted(account.nodes, "node")]
    whose = f"of {account.user}: {', '.join(filter(None, facts))}".removesuffix(": ")
    out.print(Text.assemble(title, element, f" {printable(whose)}" if account.user else ""))
    out.print(Text(printable(account.cause.text, 600), style="bold"))
    out.print(f"{printable(account.cause.advice, 600)}\n")
    if account.record:
        made = any(step.granted for step in account.steps) or any(
            run["reserved_at"] or run["deletion"] for run in account.runs
        )
        out.print(f"Record{'' if made else ', if it has one'}: {printable(account.record)}")
    out.print(account.summary)
    for step in account.waiting:
        which = "A new step" if step.step == NEXT_STEP else f"Step {printable(step.step, 24)}"
        out.print(
            f"  {which} waits for {awaited(step.code)}: {duration(step.seconds)} so far, "
            f"and at most {duration(step.seconds_left)} more."
        )
    if account.steps:
        out.print()
        _show_steps(account)
        out.print("Steps below min_nodes or with --hwcoll=off get none, and are not counted.")
    for past in account.runs:
        out.print(Text(f"\nRun {printable(past['record'])}", style="bold"))
        for label, text in _run_lines(past):
            out.print(f"  {label:<9}{printable(text, 600)}")
    for note in account.notes:
        if note.code not in _IMPLIED and account.cause.advice not in note.text:
            out.print(f"\n{printable(note.text, 2000)}")


def _show_steps(account: Account) -> None:
    columns = ["TIME", "STEP", "NODES", "MODE", "RESULT"]
    asked = {attempt.daemon for step in account.steps for attempt in step.attempts}

    def rows(step: Step) -> Iterator[list[object]]:
        user = user_name(step.uid)
        for attempt in step.attempts:
            result = _result(attempt)
            if len(asked) > 1:
                result.append(f" [{attempt.daemon}]", "dim")
            if account.user not in (None, user):
                result.append(f" [asked by {printable(user)}]", "dim")
            nodes = "?" if step.nodes == MAX_ID else step.nodes  # srun --async may not know
            yield [_when(attempt.time), step.step, nodes, step.mode, result]

    print_table(columns, (row for step in account.steps for row in rows(step)))


def _result(attempt: Attempt) -> Text:
    waited = attempt.waited_seconds
    after = f" after waiting {duration(max(waited, 1))}" if waited else ""
    if attempt.record:
        released = ", released" if attempt.released else ""
        record = printable(attempt.record)
        return Text.assemble(("granted", "green"), f" {record}{after}{released}")
    word = ("skipped", "yellow") if attempt.outcome == ReplyStatus.SKIPPED else ("refused", "red")
    return Text.assemble(word, f"{after}: {printable(attempt.reason or '', 600)}")


def _run_lines(run: Document) -> Iterator[tuple[str, str]]:
    names = "user", "account", "partition", "QOS"
    if known := [f"{label} {name}" for label in names if (name := run[label.lower()])]:
        yield "Job", ", ".join(known)
    if run["quota"] is not None:
        addresses = f"{run['quota']} address{'' if run['quota'] == 1 else 'es'}"
        yield "Quota", addresses + (f", by rule {run['rule']}" if run["rule"] else "")
    answers = {"granted": run["steps_granted"], "skipped": run["steps_skipped"]}
    answers |= {f"refused ({code})": count for code, count in run["steps_refused"].items()}
    if counts := [f"{count:,} {word}" for word, count in answers.items() if count]:
        yield "Steps", ", ".join(counts)
    if run["use_text"]:
        yield "Use", run["use_text"]
    if run["reserved_at"]:
        yield "Reserved", _when(run["reserved_at"]) + (", and still held" if run["held"] else "")
    if run["deletion"]:
        again = "; registered again since" if run["held"] else ""
        yield "Deleted", _deletion(run["deletion"]) + again


def _deletion(deletion: Document) -> str:
    when = _when(deletion["time"])
    if not deletion["by"]:
        return f"before {when}, when a sweep found it missing; who did it is unknown"
    who = "the daemon" if deletion["by"] == Deleter.DAEMON else f"`{deletion['by']}`"
    who += f", run by {deletion['user']}" if deletion["user"] else ""
    return f"{when} by {who}: {deletion['reason']}"


def _when(moment: float) -> str:
    then = time.localtime(moment)
    year = "" if then.tm_year == time.localtime().tm_year else " %Y"
    return time.strftime(f"%b %d{year} %H:%M:%S", then)
