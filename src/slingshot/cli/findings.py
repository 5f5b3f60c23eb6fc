"""Prints the findings of `doctor` and `verify`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rich.text import Text

from slingshot.admin.findings import Finding, Status
from slingshot.cli.output import print_json, print_table
from slingshot.text import printable

_STYLES = {Status.OK: "green", Status.WARNING: "yellow", Status.FAILURE: "bold red"}


def report(
    findings: Sequence[Finding],
    *,
    as_json: bool,
    rows: Callable[[Sequence[Finding]], Iterable[Finding]] = iter,
    **more: object,
) -> None:
    """`rows` may merge findings for the table. `more` goes into the JSON document."""
    counts = Counter(finding.status for finding in findings)
    if as_json:
        checks = [
            {
                "id": finding.check,
                "status": finding.status,
                "detail": finding.detail,
                "remedy": finding.remedy,
                "data": finding.data or {},
            }
            for finding in findings
        ]
        print_json({"ok": not counts[Status.FAILURE], **more, "checks": checks})
        return
    print_table(("Result", "Check", "Detail"), map(_row, rows(findings)))
    print(
        f"\n{counts[Status.OK]} passed, {counts[Status.FAILURE]} failed, "
        f"{counts[Status.WARNING]} warned, {counts[Status.SKIPPED]} not checked"
    )


def _row(finding: Finding) -> tuple[Text, str, Text]:
    text = Text(printable(finding.detail, 1000))
    if finding.remedy:
        text.append(f"\nremedy: {printable(finding.remedy, 1000)}", "bold")
    return Text(finding.status.value, _STYLES.get(finding.status, "dim")), finding.check, text
