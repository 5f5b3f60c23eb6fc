"""Show a job's life on a private Slurm cluster, with a simulated fabric manager.

It starts munged, slurmctld, four slurmd, the simulator and the daemon in a
temporary folder and a network of their own, and stops them again. It touches
neither /etc/slurm nor your cluster.

example:
  slingshot-admin demo
"""

import argparse
import signal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    from slingshot.cli.demo_script import run_demo  # needs the [sim] extra

    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    run_demo()
    return 0
