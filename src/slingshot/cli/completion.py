"""Print the script that lets a shell complete commands and options.

The packages and `install` put those for bash and zsh in place.

example:
  slingshot-admin completion bash >/etc/bash_completion.d/slingshot-admin
"""

import argparse

from slingshot.cli.shells import SHELLS, completion_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=SHELLS)


def run(args: argparse.Namespace) -> int:
    print(completion_script(args.shell))
    return 0
