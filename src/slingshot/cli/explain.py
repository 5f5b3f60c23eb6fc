"""Say what a job's recent steps were given or refused, and why.

JOB is a job id, an array element (44_3) or a part of a heterogeneous job
(51+1). Where the daemons remember nothing, it says what can be told from the
job and the settings.

Users may ask about their own jobs; root and SlurmUser about any. It needs no
slingshot.conf.

example:
  slingshot-admin explain 4711
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from rich.text import Text

from slingshot.cli import daemons
from slingshot.cli.output import console, print_json, print_table
from slingshot.errors import ConfigError, SlingshotError, SlurmError, TryAgain, UsageError
from slingshot.explain.account import Account, account_for
from slingshot.explain.evidence import Attempt, Step, ask_slurm
from slingshot.logs import printable
from slingshot.slurm.job_ids import WrittenJob
from slingshot.status.daemons import ask_all
from slingshot.status.records import user_name
from slingshot.status.view import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="such as 4711, 44_3 or 51+1")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    daemons.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    written = WrittenJob.parse(args.job)
    if not written:
        raise UsageError(f'"{printable(args.job, 60)}" is not a job; write 4711, 44_3 or 51+1')
    # Both ask Slurm, and if it is down one wait is enough.
    with ThreadPoolExecutor(1) as pool:
        finding = pool.submit(daemons.find, args)
        view = ask_slurm(written)
    answers, line, plugin_problem = [], None, None
    try:
        client, line = finding.result()
        answers = ask_all(client, "explain", job=view.job)
    except ConfigError as error:
        plugin_problem = f"from this host, srun cannot ask for collectives: {error}"
    except SlurmError as error:
        raise SlurmError(
            f"cannot find the daemon without Slurm, so name it with --server: {error}"
        ) from None

    account = account_for(view, answers, line, plugin_problem)
    if args.json:
        print_json(asdict(account))
    else:
        _show(account)
    if account.state or account.steps:
        return 0
    if view.error or any(answer.error for answer in answers):
        raise TryAgain(f"found nothing on job {written}, but not every source answered")
    raise SlingshotError(f"found nothing on job {written}; check the id")


def _show(account: Account) -> None:
    out = console()
    title = Text(f"Job {account.job}", style="bold")
    element = f" ({account.array_element})" if account.array_element else ""
    facts = f" of {account.user}: {account.state}, {counted(account.nodes or 0, 'node')}"
    out.print(Text.assemble(title, element, f" {printable(facts)}" if account.state else ""))
    if account.record:
        made = any(step.granted for step in account.steps)
        out.print(f"Record{'' if made else ', if it has one'}: {printable(account.record)}")
    out.print(account.summary)
    if account.steps:
        out.print()
        _show_steps(account)
        out.print("Steps below min_nodes or with --hwcoll=off get none, and are not counted.")
    for note in account.notes:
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
            when = time.strftime("%b %d %H:%M:%S", time.localtime(attempt.time))
            yield [when, step.step, step.nodes, step.mode, result]

    print_table(columns, (row for step in account.steps for row in rows(step)))


def _result(attempt: Attempt) -> Text:
    if attempt.record:
        released = ", released" if attempt.released else ""
        return Text.assemble(("granted", "green"), f" {printable(attempt.record)}{released}")
    word = ("skipped", "yellow") if attempt.outcome == "skipped" else ("refused", "red")
    return Text.assemble(word, f": {printable(attempt.reason or '', 600)}")
