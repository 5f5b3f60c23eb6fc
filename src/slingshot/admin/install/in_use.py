"""Finds what Slurm still needs of an installation, as far as this host shows."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from slingshot.admin.epilog import calls_in
from slingshot.errors import ConfigError, SlingshotError
from slingshot.slurm import reservation
from slingshot.slurm.conf import SlurmConf, local_slurm_conf, show_config
from slingshot.slurm.plugstack import NOTIFY, plugin_lines
from slingshot.text import printable


def steps_before_removing(files: Iterable[Path]) -> list[str]:
    """What must be done before these files may go."""
    doomed = {os.path.realpath(path) for path in files}
    if not doomed:
        return []
    local = local_slurm_conf()
    steps = list(_uses(doomed, local))
    # scontrol would wait a minute for the file that SLURM_CONF names.
    if os.path.exists(local.file) or not os.environ.get("SLURM_CONF"):
        with suppress(SlingshotError):  # Slurm is down, or gone
            shown = show_config()
            shown.file = local.file
            steps += _uses(doomed, shown)
            steps += _reservations()
    return [printable(step, 1000) for step in dict.fromkeys(steps)]


def _uses(doomed: set[str], slurm: SlurmConf) -> Iterator[str]:
    def goes(*paths: Path | str) -> bool:
        return not doomed.isdisjoint(map(os.path.realpath, paths))

    with suppress(ConfigError):
        for line in plugin_lines(slurm.plugstack):
            if goes(line.plugin(slurm)):
                yield f"take out {line.place}, on every host and on login nodes first"
    for program in slurm.epilogs:
        scripts = [Path(program), *_named_in(Path(program), "#")]
        calls = [notify for script in scripts for notify, _ in calls_in(str(script))]
        # Only the shell knows which slingshot-notify a relative path or a variable leads to.
        if goes(*scripts, *calls) or not all(map(Path.is_absolute, calls)):
            yield (
                f"take EpilogSlurmctld={program}, which runs {NOTIFY}, out of slurm.conf and run "
                "`scontrol reconfigure`; from a script of your own, take out only that call"
            )
    if slurm["switchtype"].endswith("slingshot_hwcoll"):
        yield "restore SwitchType on a drained cluster, as docs/install.md says"
    script = slurm.file.parent / "job_submit.lua"
    if goes(script):
        yield f"take lua out of JobSubmitPlugins, restart slurmctld, and delete {script}"
    else:
        for loaded in filter(goes, _named_in(script, "--")):
            yield f"take the line that loads {loaded} out of {script}"


def _named_in(script: Path, comment: str) -> list[Path]:
    """The files that a script names outside its comments."""
    try:
        code = re.sub(rf"(?m)^[ \t]*{comment}.*", "", script.read_text())
    except (OSError, UnicodeError):
        return []
    paths = (script.parent / word for word in dict.fromkeys(re.findall(r"[\w/.+@-]+", code)))
    return list(filter(os.path.isfile, paths))


def _reservations() -> Iterator[str]:
    if reservation.exists(reservation.PAUSE):
        yield f"run `slingshot-admin resume`, or `scontrol delete reservation={reservation.PAUSE}`"
    if reservation.exists(reservation.OUTAGE):
        yield f"stop the daemons, then run `scontrol delete reservation={reservation.OUTAGE}`"
