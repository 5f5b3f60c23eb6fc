"""Answer srun's requests and sweep up ended jobs, in the foreground.

Run it as root or SlurmUser. It starts even while the fabric manager or Slurm
is down. On SIGTERM it sends its queued releases and exits.

example:
  slingshot-admin serve --debug
"""

import argparse
import logging
import os

from slingshot.config import load_config
from slingshot.daemon.serve import serve
from slingshot.logs import log_to_stderr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug", action="store_true", help="log every step and every request to the FM"
    )


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config, check_files=True)
    log_to_stderr(logging.DEBUG if args.debug else logging.INFO)
    serve(config)
    # A normal exit would wait for any thread that a hung server still holds.
    logging.shutdown()
    os._exit(os.EX_OK)
