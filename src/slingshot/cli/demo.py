"""Show a job's life on a private Slurm cluster, with a simulated fabric manager.

It starts munged, slurmctld, four slurmd, the simulator and the daemon in a
temporary folder and a network of their own, and stops them again. It touches
neither /etc/slurm nor your cluster.

example:
  slingshot-admin demo
"""

import argparse
import signal

from slingshot.cli.output import console
from slingshot.errors import SlingshotError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    try:
        from slingshot.demo.show import run_demo
    except ModuleNotFoundError as error:
        raise SlingshotError(
            f'the demo needs {error.name}; in the checkout, run: pip install ".[sim]"'
        ) from None
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    out = console()
    run_demo(
        heading=lambda text: out.print(f"\n{text}", style="bold"),
        say=lambda text: out.print(f"  {text}", soft_wrap=True),
    )
    return 0
