"""Where a later step's added time goes, and how much of it any daemon would cost."""

from statistics import median

from bench.launch import Launcher
from bench.measure import Row, expect, interleave, lines_of, overhead, summaries
from bench.tools import NO_SWEEPS, allocate


def later_step(rig):
    """the parts of a later step's cost, and the same plugin against a bare MUNGE echo"""
    launcher, steps = Launcher(rig), rig.size(5, 1)
    cluster, job = launcher.cluster, allocate(launcher.cluster)
    rig.daemon(rig.simulator(delay_ms=20), cluster.env, cluster.ports[0], cleanup_period=NO_SWEEPS)
    echo_port, _ = rig.floor(grants=f"{cluster.name}-{job}")
    settings = {
        "not_asking": {"min_nodes": 3},
        "bare_echo": {"server": f"127.0.0.1:{echo_port}"},
        "ours": {},
        "by_host_name": {"server": f"localhost:{cluster.ports[0]}"},
    }

    def series(arm):
        launcher.plug(**settings[arm])
        return launcher.series(job, steps, granted=arm != "not_asking")

    arms = {"no_plugin": lambda: launcher.series_without_plugin(job, steps)}
    arms |= {arm: lambda arm=arm: series(arm) for arm in settings}
    times = interleave(arms, rig.size(40, 2), 60)
    added = {arm: overhead(times[arm], times["no_plugin"]) for arm in settings}
    hooks = _time_in_hooks(rig, launcher, job, {arm: settings[arm] for arm in list(settings)[1:]})
    figures = summaries(times)
    yield Row(
        "later_step_parts",
        "srun -N2 true, the parts of a later step",
        "none: this explains the row for later steps",
        None,
        [
            *(f"{arm.replace('_', ' ')} {value:+.1%}" for arm, value in added.items()),
            *(
                f"in srun's hooks, {arm.replace('_', ' ')}: "
                + ", ".join(f"{hook} {ms:.2f} ms" for hook, ms in spent.items())
                for arm, spent in hooks.items()
            ),
            *lines_of(figures),
        ],
        {
            "ms": figures,
            "overhead": {arm: value._asdict() for arm, value in added.items()},
            "hook_ms": hooks,
        },
    )


def _time_in_hooks(rig, launcher, job, settings):
    cluster, log = launcher.cluster, rig.folder() / "hooks"
    before, after = (
        f"required {rig.compile('hook_clock', '-shared', '-fPIC', f'-DNAME={name}')} {log}"
        for name in ("before", "after")
    )

    def one_step(arm):
        launcher.plug(**settings[arm])
        ours = cluster.plugstack.read_text().strip()
        cluster.set_plugstack("\n".join((before, ours, after)))
        log.write_text("")
        launcher.step(job)
        hooks, at = zip(*map(str.split, log.read_text().splitlines()), strict=True)
        expect("srun's hooks", hooks, ("grant", "grant", "release", "release"))
        return {hooks[first]: float(at[first + 1]) - float(at[first]) for first in (0, 2)}

    rounds = interleave(
        {arm: lambda arm=arm: one_step(arm) for arm in settings}, rig.size(60, 2), 20
    )
    return {
        arm: {hook: median(step[hook] for step in steps) for hook in steps[0]}
        for arm, steps in rounds.items()
    }
