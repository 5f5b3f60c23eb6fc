"""Runs the real-Slurm tests on several Slurm releases, with stepmgr off and on.

`host` is this machine's Slurm. The others run in Debian trees, which are kept for the next run:
delete one to get a newer Slurm. Arguments after `--` go to pytest.

example:
  .venv/bin/python scripts/releases.py trixie sid -- -k requeue
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from trees import CHECKOUT, Tree

SYSTEMS = ["host", "trixie", "sid"]
FIRST_WITH_STEPMGR = "24.05"
RESULTS = {0: "passed", 5: "no test selected"}  # by pytest's exit code

Row = tuple[str, str, str, str]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("systems", nargs="*", metavar="SYSTEM", help=f"default: all of {SYSTEMS}")
    parser.add_argument("--cache", type=Path, default="/var/cache/slurm-slingshot")
    parser.add_argument(
        "--packages", default="slurm-tests", help="the group of install-packages that a tree needs"
    )
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args, pytest_args = parser.parse_args(words[:split]), words[split + 1 :]
    if unknown := [system for system in args.systems if system not in SYSTEMS]:
        parser.error(f"unknown system {unknown[0]}; choose from {', '.join(SYSTEMS)}")
    if os.geteuid() != 0:
        parser.error("the tests need root")
    # Tests run as other users, who must be able to read the trees.
    os.umask(0o022)

    rows: list[Row] = []
    for system in args.systems or SYSTEMS:
        try:
            rows.extend(_test_system(system, args.cache.resolve(), args.packages, pytest_args))
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cannot set up {system}: {error}", file=sys.stderr)
            rows.append((system, "-", "-", "FAILED to set up"))
    print()
    for row in [("System", "Slurm", "stepmgr", "Result"), *rows]:
        print("{:<8}{:<10}{:<9}{}".format(*row))
    # `-k` may select tests that only some releases can run, but it must select something.
    results = {row[-1] for row in rows}
    return 0 if "passed" in results and results <= set(RESULTS.values()) else 1


def _test_system(system: str, cache: Path, packages: str, pytest_args: list[str]) -> Iterator[Row]:
    if system == "host":
        yield from _test(system, sys.executable, lambda *argv: list(argv), None, pytest_args)
        return
    tree = Tree(cache, system)
    with tree.workspace(packages) as copy:
        yield from _test(
            system,
            ".venv/bin/python",
            lambda *argv: tree.command(copy, *argv),
            tree.env,
            pytest_args,
        )


def _test(
    system: str,
    python: str,
    command: Callable[..., list[str]],
    env: dict[str, str] | None,
    pytest_args: list[str],
) -> Iterator[Row]:
    version = subprocess.check_output(command("slurmd", "-V"), env=env, text=True).split()[-1]
    for stepmgr in ["off", "on"] if version >= FIRST_WITH_STEPMGR else ["off"]:
        print(f"\nSlurm {version} ({system}), stepmgr {stepmgr}", flush=True)
        options = ["-m", "slurm", *pytest_args, *(["--stepmgr"] if stepmgr == "on" else [])]
        status = subprocess.call(command(python, "-m", "pytest", *options), cwd=CHECKOUT, env=env)
        yield system, version, stepmgr, RESULTS.get(status, "FAILED")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
