"""Picks the command, and turns its errors into one line and an exit code.

A command is a module of this package with `add_arguments(parser)` and `run(args) -> int`.
Its docstring is its --help text. Only the module that runs is imported.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from slingshot.cli.commands import (
    COMMANDS,
    PROGRAM,
    Parser,
    add_config_option,
    add_global_options,
    import_command,
)
from slingshot.environment import forbid_core_dumps, limit_thread_memory
from slingshot.errors import ConfigError, SlingshotError, TryAgain, UsageError, shortage

_EXIT_CODES = {UsageError: 2, TryAgain: os.EX_TEMPFAIL, ConfigError: os.EX_CONFIG}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has it
    hook = sys.unraisablehook
    # Generators that are closed while memory is short would each print a traceback.
    sys.unraisablehook = lambda it: None if it.exc_type is MemoryError else hook(it)
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except ModuleNotFoundError as error:
        from slingshot.admin.remedies import how_to_get_module

        remedy = how_to_get_module(error.name or "")
        problem, status = f"this needs the Python module {error.name}; {remedy}", 1
    except (SlingshotError, OSError) as error:
        problem = str(error)
        status = next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)
    except UnicodeEncodeError as error:  # of a file's name, or of another program's argument
        letters = error.object[error.start : error.end]
        problem = f"cannot write {letters!a} in {error.encoding}; use UTF-8, and LC_ALL=C.UTF-8"
        status = 1
    except (MemoryError, RuntimeError, ImportError) as error:
        if not (lack := shortage(error)):
            raise
        problem, status = lack, 1
    finally:
        sys.unraisablehook = hook
    # Only here has the traceback let go of the command's memory.
    from slingshot.logs import print_error  # `logging` would slow every command's start

    print_error(f"{PROGRAM}: {problem}")
    return status


def _dispatch(argv: Sequence[str]) -> int:
    parser = _top_parser()
    top = parser.parse_args(argv)
    if not top.command:
        parser.error(f"name a command: {', '.join(COMMANDS)}")
    name, *rest = top.command
    if name not in COMMANDS:
        parser.error(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
    if name != "demo":  # it has no real secret, and must write its own /proc/self/uid_map
        forbid_core_dumps()
    limit_thread_memory()
    command = import_command(name)
    parser = Parser(f"{PROGRAM} {name}", description=command.__doc__)
    add_config_option(parser, top.config)
    command.add_arguments(parser)
    return int(command.run(parser.parse_args(rest)))


def _top_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        PROGRAM,
        usage="%(prog)s [--config FILE] COMMAND ...",
        description="HPE Slingshot hardware collectives for Slurm jobs.",
        epilog=f"commands:\n{listing}\n\nexample:\n  {PROGRAM} cleanup --dry-run",
    )
    add_global_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser
