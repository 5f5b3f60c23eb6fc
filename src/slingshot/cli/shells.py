"""Completion scripts, which shtab writes from the commands' own parsers.

They are static, so pressing Tab starts no Python, and no other command pays for them.
"""

import argparse

from slingshot.cli import commands

SHELLS = ("bash", "zsh", "tcsh", "fish")


def completion_script(shell: str) -> str:
    import shtab

    paths = dict.fromkeys(("FILE", "PATH", "SLURM_CONF"), shtab.FILE)
    paths |= dict.fromkeys(("DIR", "PREFIX"), shtab.DIRECTORY)

    def complete_paths(parser: argparse.ArgumentParser) -> None:
        for action in parser._actions:
            if isinstance(action.choices, dict):
                for inner in action.choices.values():
                    complete_paths(inner)
            elif action.metavar in paths:
                action.complete = paths[action.metavar]  # type: ignore[attr-defined]

    parser = _whole_parser()
    complete_paths(parser)
    return shtab.complete(parser, shell)


def _whole_parser() -> argparse.ArgumentParser:
    top = commands.Parser(commands.PROGRAM)
    commands.add_global_options(top)
    subparsers = top.add_subparsers(dest="command")
    for name, summary in commands.COMMANDS.items():
        parser = subparsers.add_parser(name, help=summary, description=summary)
        commands.add_config_option(parser)
        commands.import_command(name).add_arguments(parser)
    return top
