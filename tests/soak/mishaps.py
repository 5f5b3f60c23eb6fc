"""What goes wrong during a soak. Each is over when its function returns."""

import time

from tests.soak.rig import FM_TIMEOUT

_FAULTS = (
    ("status", {"status": 500}),
    ("status", {"status": 503, "style": "html"}),
    ("status", {"status": 429, "retry_after": 1, "times": 2}),
    ("status", {"status": 401}),
    ("drop", {}),
    ("lost", {}),
    ("lost", {"status": 504}),
    ("raw", {"body": "{}"}),
    ("raw", {"body": '{"documentLinks": [7'}),
    ("no_token", {}),
    ("hang", {}),
    ("hang", {"act_first": True}),
    ("slow", {"delay_ms": FM_TIMEOUT * 800}),
    ("slow", {"delay_ms": FM_TIMEOUT * 1500, "act_first": True}),
)


def _a_while(dice):
    time.sleep(dice.uniform(0.2, 1))


def fm_faults(rig, dice):
    for kind, settings in dice.sample(_FAULTS, 3):
        route = dice.choice(["job", "job", "job", "list", "token"])
        rig.sim.add_fault(kind, route=route, probability=dice.uniform(0.05, 0.5), **settings)
    if dice.random() < 0.3:
        rig.sim.expire_tokens()
    _a_while(dice)
    rig.sim.clear_faults()


def fm_outage(rig, dice):
    rig.sim.stop()
    _a_while(dice)
    rig.sim.start()


def slurm_outage(rig, dice):
    rig.slurm.set_down()
    _a_while(dice)
    rig.slurm.set_down(False)


def sigterm(rig, dice):
    if code := rig.daemon.stop():
        raise RuntimeError(f"the daemon exited {code} on SIGTERM:\n{rig.daemon.log()[-2000:]}")
    rig.daemon.start()


def sigkill(rig, dice):
    rig.daemon.kill()
    rig.daemon.start()


# By what the report calls them, with how many there are in 10,000 jobs.
OUTSIDE = {
    "spells of fabric manager faults": (fm_faults, 60),
    "fabric manager outages": (fm_outage, 12),
    "Slurm outages": (slurm_outage, 12),
}
RESTARTS = {"restarts by SIGTERM": (sigterm, 10), "restarts by SIGKILL": (sigkill, 10)}
