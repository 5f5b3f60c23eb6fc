"""Runs `verify --fabric`, and shows what it found."""

import shlex
import sys
from collections import Counter
from contextlib import suppress

from rich.text import Text

from slingshot import __version__
from slingshot.admin.fabric_check.assumptions import ASSUMPTIONS
from slingshot.admin.fabric_check.examine import Examination
from slingshot.admin.fabric_check.scratch import Scratch
from slingshot.admin.findings import Finding, Status
from slingshot.admin.verify.signals import Interrupted, Signals
from slingshot.cli.commands import PROGRAM
from slingshot.cli.output import print_json, print_table
from slingshot.cli.progress import progress_bar
from slingshot.config import load_config
from slingshot.errors import ConfigError

_VERDICTS = {Status.OK: "held", Status.FAILURE: "failed", Status.SKIPPED: "untested"}
_SUMMARIES = {
    0: "Nothing that we rely on has failed.",
    1: "Something that we rely on has failed: do not serve jobs with this fabric manager yet.",
    75: "The check could not be finished, and must be run again.",
}


def verify_fabric(config_file: str | None, as_json: bool) -> int:
    config = load_config(config_file, check_files=True)
    if not config.fm_url:
        raise ConfigError(
            "fm_url is not set in slingshot.conf", remedy="set it to the fabric manager"
        )
    test = Examination(config, quotes=not as_json)
    with Signals():
        try:
            with progress_bar("Verifying") as show:
                test.run(show)
        except BaseException as error:
            test.scratch.clean_up()
            with suppress(OSError):  # after SIGHUP there may be no terminal
                if not test.scratch.left:
                    print("stopped; no record of this run is left", file=sys.stderr)
                _print_records(test.scratch, config_file)
            if isinstance(error, Interrupted):
                return 128 + error.number
            raise
    first_contact = test.results["login"], test.results["listing"]
    trouble = next((it.detail for it in first_contact if it.status is not Status.OK), None)
    if as_json:
        print_json(_document(test))
    elif not trouble:
        _print_results(test)
    sys.stdout.flush()
    if trouble:
        print(f"{PROGRAM}: {trouble}", file=sys.stderr)
    _print_records(test.scratch, config_file)
    return test.exit_status


def _document(test: Examination) -> dict[str, object]:
    checks = [
        {
            "id": check,
            "assumption": ASSUMPTIONS[check].claim,
            "relied_on": ASSUMPTIONS[check].relied_on,
            "status": _VERDICTS[result.status],
            "detail": result.detail,
            "consequence": ASSUMPTIONS[check].consequence,
        }
        for check, result in test.results.items()
    ]
    return {
        "ok": not test.exit_status,
        "version": __version__,
        "quirks": sorted(test.quirks),
        "left": sorted(test.scratch.left),
        "checks": checks,
    }


def _print_results(test: Examination) -> None:
    rows = [_row(check, result) for check, result in test.results.items()]
    print_table(("Result", "Check", "Assumption"), rows)
    counts = Counter(label.plain for label, _, _ in rows)
    print("\n" + "; ".join(f"{count} {label}" for label, count in counts.items()))
    print(_SUMMARIES[test.exit_status])
    tasks_url = test.results["tasks.url"]
    if test.stopped_by:
        print(f"It stopped because {test.stopped_by}")
    elif not test.exit_status and tasks_url.status is Status.SKIPPED:
        print(f"But fm_url, which tasks call, is untested: {tasks_url.detail}")


def _row(check: str, result: Finding) -> tuple[Text, str, Text]:
    claim, consequence, _, relied_on, _ = ASSUMPTIONS[check]
    text = Text(f"{claim}\n").append(result.detail, "dim")
    if result.status is Status.OK:
        return Text("held", "green"), check, text
    if result.status is Status.SKIPPED:
        return Text("could not be tested", "dim"), check, text.append(f"\nif wrong: {consequence}")
    label = Text("failed", "bold red") if relied_on else Text("failed, but we cope", "yellow")
    return label, check, text.append(f"\nfor jobs: {consequence}", "bold")


def _print_records(scratch: Scratch, config_file: str | None) -> None:
    program = PROGRAM + (f" --config {shlex.quote(config_file)}" if config_file else "")
    lines = [
        *(
            f"removed {n}, which an earlier run left"
            for n in scratch.abandoned
            if n not in scratch.left
        ),
        *(
            f"kept {name}, whose check may be running; once it is an hour old, any run removes it"
            for name in scratch.busy
        ),
        *(
            f"{name} may be left at the fabric manager ({why}); to remove it, run "
            f"`{program} verify --fabric` here again, or on a Slurm host "
            f"`{PROGRAM} release --record {name} --force`"
            for name, why in scratch.left.items()
        ),
    ]
    sys.stderr.writelines(f"{line}\n" for line in lines)
