"""What many rules add to a job's first grant."""

from bench.driver import Driver
from bench.measure import Row, expect, interleave, lines_of, overhead, summaries
from bench.tools import NO_SWEEPS, allocate, requests_to

_RULES = 1000
_LAST_QUOTA = 9


def first_grant(rig):
    """a first grant with 1,000 rules, against none"""
    cluster, rules = rig.cluster(), rig.folder() / "rules.conf"
    # Every rule names the job's partition and user, but only the last one matches.
    near_misses = (
        f"RuleName=r{n} Partition=main,p{n} User=root,u{n} Account=a{n} MinNodes=2 Addrs=1\n"
        for n in range(_RULES - 1)
    )
    rules.write_text(f"{''.join(near_misses)}RuleName=last Partition=main Addrs={_LAST_QUOTA}\n")
    driver, job = Driver(rig, cluster.name), allocate(cluster)

    def arm(quota, **settings):
        # Without a lease or a record, each grant is a first one. The FM adds no delay to hide in.
        sim, settings = rig.simulator(), {"check_every_step": "yes", **settings}
        port = rig.daemon(sim, cluster.env, cleanup_period=NO_SWEEPS, **settings).address.port

        def one_grant():
            sim.forget()
            sim.reset_stats()
            (ms,) = driver.run("grant", port, [job], 1).round_trips_ms
            expect("POSTs for a first grant", requests_to(sim).get("POST"), 1)
            expect("its quota", [record["mcastLimit"] for record in sim.jobs().values()], [quota])
            return ms

        one_grant()  # opens the connection
        return lambda: [one_grant() for _ in range(rig.size(5, 1))]

    arms = {"no_rules": arm(4), "many_rules": arm(_LAST_QUOTA, Include=rules)}
    times = interleave(arms, rig.size(80, 2), 25)
    added, figures = overhead(times["many_rules"], times["no_rules"]), summaries(times)
    yield Row(
        "rules",
        f"a first grant with {_RULES:,} rules, of which the last matches",
        "at most 5% slower than with none",
        added.value <= 0.05,
        [f"{added:+.1%}", *lines_of(figures)],
        {"ms": figures, "overhead": added._asdict()},
    )
