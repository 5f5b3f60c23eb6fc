"""Answer srun's requests and sweep up ended jobs, in the foreground.

Run it as root or SlurmUser. It starts even while the fabric manager or Slurm
is down. On SIGHUP it rereads slingshot.conf, and keeps its settings if that
has a mistake. On SIGTERM it sends its queued releases and exits.

example:
  slingshot-admin serve --debug
"""

import argparse
import logging
import os

from slingshot.config import config_path
from slingshot.daemon.serve import serve
from slingshot.logs import log_to_stderr, log_uncaught_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug", action="store_true", help="log every step and every request to the FM"
    )


def run(args: argparse.Namespace) -> int:
    log_to_stderr(logging.DEBUG if args.debug else logging.INFO, in_background=True)
    log_uncaught_errors()
    serve(config_path(args.config))
    # A normal exit would wait for any thread that a hung server still holds.
    logging.shutdown()
    os._exit(os.EX_OK)
