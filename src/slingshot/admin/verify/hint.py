"""Checks that the epilog's hint of the job's end reached a daemon."""

from collections.abc import Callable
from pathlib import Path

from slingshot.admin.epilog import notify_calls
from slingshot.admin.findings import Finding, info, ok, skipped, warning
from slingshot.admin.verify.job import wait
from slingshot.protocol.health import Document
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.plugstack import NOTIFY

# The job has left COMPLETING, so its epilog has run, unless Slurm is slow to start it.
_PATIENCE_SECONDS = 3


def check_hint(explain: Callable[[], list[Document]], plugin: Path, slurm: SlurmConf) -> Finding:
    """`explain` asks every daemon about the job."""

    def heard() -> bool:
        return any(document.get("end_hint") for document in explain())

    calls = notify_calls(slurm)
    if wait(heard, _PATIENCE_SECONDS if calls else 0):
        return ok("EpilogSlurmctld told the daemon of the job's end")
    if not all("end_hint" in document for document in explain()):
        return skipped("a daemon does not say whether a hint came")
    restart = "before Slurm 23.11, restart slurmctld after adding a first EpilogSlurmctld"
    direct = f"set EpilogSlurmctld={plugin.with_name(NOTIFY)}, which needs no arguments"
    if not calls:
        detail = (
            f"no hint came, and this host sees no {NOTIFY} in EpilogSlurmctld, which is optional"
        )
        return info(detail, f"to free records sooner, {direct}")
    return warning(
        f"no hint came from {calls[0][0]}, so records wait for the next sweep",
        f"{restart}; otherwise {direct}, and check that SlurmUser can run it and that the "
        "controller's plugstack.conf has the plugin's line",
    )
