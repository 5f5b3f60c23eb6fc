"""What `pause` and `resume` print."""

import sys

from slingshot.admin.pause import Outcome
from slingshot.cli.output import print_warnings
from slingshot.errors import TryAgain


def show_outcome(outcome: Outcome) -> int:
    sys.stdout.writelines(f"{line}\n" for line in sorted(outcome.done))
    sys.stdout.flush()
    print_warnings(outcome.warnings)
    if outcome.failures:
        raise TryAgain("\nand ".join(outcome.failures) + "\nFix that, and run this again.")
    return 0
