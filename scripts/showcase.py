"""Runs the workload that the README shows, and saves what `status` and `report` say of it.

Real jobs run on the tests' private cluster, against the simulated fabric manager. As root:

    .venv/bin/python -m scripts.showcase FOLDER
"""

import random
import sys
import time
from contextlib import closing
from pathlib import Path

from slingshot.sandbox.network import enter_private_network
from tests.support.accounting import ACCOUNTS, AccountingCluster
from tests.support.rig import Rig
from tests.support.site import Site
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for

JOBS = 60
POOL = 64
SETTINGS = {"pool_size": POOL, "hwcoll_addrs_per_job": 6, "cleanup_period": 3}
RULES = """\
RuleName=debug Partition=debug Addrs=0
RuleName=large Partition=gpu MinNodes=3 Addrs=12
"""


def submit_one(site: Site, dice: random.Random) -> None:
    """A job of one step, which takes a few multicast addresses, or none, and then sleeps."""
    partition = dice.choices(["main", "gpu", "debug"], [6, 3, 1])[0]
    nodes = dice.randint(3, 4) if partition == "gpu" else dice.randint(2, 3)
    addresses = dice.randint(3, 9) if partition == "gpu" else dice.choice([0, 1, 2, 2, 3, 4])
    joins = f'[ -z "$FI_CXI_COLL_JOB_ID" ] || for _ in $(seq {addresses}); do {site.join}; done'
    step = site.shell("srun", "sh", "-c", f"{joins}; sleep {dice.randint(3, 30)}")
    options = f"-N{nodes}", "-p", partition, "-A", dice.choice(ACCOUNTS)
    site.submit(step, *options, user=dice.choice([USER, OTHER_USER]))


def main(folder: Path) -> None:
    def save(name: str, *command: object) -> None:
        result = site.admin(*command, env={"STATE_DIRECTORY": str(daemon.state_dir)})
        if result.returncode:
            sys.exit(result.stderr)
        (folder / name).write_text(result.stdout)

    folder.mkdir(parents=True, exist_ok=True)
    enter_private_network()
    with Rig() as rig:
        cluster = rig.cluster(kind=AccountingCluster)
        with closing(Site(cluster, rig.folder(), rig.pki)) as site:
            site.start_sim(pool=POOL)
            rules = site.directory / "rules.conf"
            rules.write_text(RULES)
            daemon = site.start_daemon(**SETTINGS, Include=rules)
            dice = random.Random(1)
            for number in range(1, JOBS + 1):
                submit_one(site, dice)
                time.sleep(dice.expovariate(1 / 3))
                if number % 10 == 0:
                    save(f"status-{number}.txt", "status")
            wait_for(lambda: not site.run("squeue", "-h").stdout, "the jobs to end", 120)
            site.wait_until_tidy()
            daemon.wait_for_sweeps()
            save("report.txt", "report", "--by", "partition", "--html", folder / "report.html")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
