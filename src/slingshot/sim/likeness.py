"""Reads what `slingshot-admin verify --fabric --json` saw of a fabric manager."""

import json
import os

from slingshot.sim.options import QUIRKS, SimulatorError

_MAX_BYTES = 1 << 20
_REMEDY = "give the whole, unchanged output of `slingshot-admin verify --fabric --json`"


def quirks_of(path: str | os.PathLike[str]) -> list[str]:
    try:
        with open(path, "rb") as file:
            report = json.loads(file.read(_MAX_BYTES))
    except OSError as error:
        raise SimulatorError(f"cannot read {path}: {error.strerror}; {_REMEDY}") from None
    except (ValueError, RecursionError) as error:
        raise SimulatorError(f"{path} is not JSON ({error}); {_REMEDY}") from None
    match report:
        case {"quirks": [*quirks], "checks": [{"id": "login", "status": login}, *_]}:
            if login != "held":
                raise SimulatorError(
                    f"{path} is of a check that could not log in, so it shows nothing of the "
                    "fabric manager; mend that, and run the check again"
                )
            for quirk in quirks:
                if not isinstance(quirk, str) or quirk not in QUIRKS:
                    raise SimulatorError(
                        f"{path} has the unknown quirk {quirk!r:.60}; "
                        "use the version of slingshot-admin that wrote it"
                    )
            return quirks
    raise SimulatorError(f"{path} is not a report on a fabric manager; {_REMEDY}")
