"""How soon the switch plugin frees a killed step's addresses, on the Slurm of `make test-stock`."""

import time
from contextlib import closing, redirect_stdout

from bench.measure import Row, expect, lines_of, summaries
from bench.tools import NO_SWEEPS
from slingshot.admin.install.build import build_plugin
from tests.support import stock
from tests.support.site import Site


def killed_steps(rig):
    """a killed step's addresses with the switch plugin, if `make test-stock` has built Slurm"""
    rig.enter(stock.on_path())
    plugins = rig.folder()
    build_plugin(plugins, switch=True)
    for stepmgr in False, True:
        with (
            stock.Wrapped(rig.folder(), rig.munged, plugins, nodes=2, stepmgr=stepmgr) as cluster,
            redirect_stdout(None),  # a site prints its logs as it closes
            closing(Site(cluster, rig.folder(), rig.pki)) as site,
        ):
            site.sim = rig.simulator(**stock.SIMULATOR)
            site.start_daemon(cleanup_period=NO_SWEEPS)
            job = site.allocate("-N2")
            rounds = [_kill_a_step(site, job) for _ in range(rig.size(10, 2))]
        figures = summaries({name: [[one[name]] for one in rounds] for name in rounds[0]})
        mode = "on" if stepmgr else "off"
        yield Row(
            f"switch_stepmgr_{mode}",
            f"freeing a killed step's addresses with the switch plugin, stepmgr {mode}",
            "within a second of its end in Slurm",
            figures["from_its_end"]["max"] < 1000,
            lines_of(figures),
            {"ms": figures},
        )


def _kill_a_step(site, job):
    """Its end is taken as the start of the last query that listed it, which can only be early."""
    srun, key = site.start_holding_step(job)
    query = "scontrol", "show", "step", f"{job}.{key}"
    srun.kill()
    killed, listed = time.monotonic(), None
    while site.held_steps(job):
        asked = time.monotonic()
        if "StepId=" in site.cluster.run(*query, check=False).stdout:
            listed = asked
    freed = time.monotonic()
    expect("Slurm to list the step before it was freed", listed is not None, True)
    return {"from_its_end": 1000 * (freed - listed), "from_the_kill": 1000 * (freed - killed)}
