"""The hardware and software versions of a run, and its table of results."""

import os
import platform
import re
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from textwrap import wrap

import pycurl

import slingshot
from bench.tools import run_checked
from slingshot.cli.output import print_table
from slingshot.sandbox.processes import find_program
from tests.support.packages import RELEASE

_VERDICTS = {True: "yes", False: "NO", None: "-"}
_TEXT_WIDTH = 30


def describe_run(quick):
    model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "quick": quick,
        "hardware": {
            "cpu": model[1] if model else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
            "load_at_start": round(os.getloadavg()[0], 2),
        },
        "versions": {
            "slurm-slingshot": slingshot.__version__,
            "released": RELEASE,
            "system": platform.freedesktop_os_release()["PRETTY_NAME"],
            "kernel": platform.release(),
            "python": platform.python_version(),
            "slurm": run_checked([find_program("slurmd"), "-V"]).split()[-1],
            "munge": run_checked([find_program("munged"), "--version"]).split()[0],
            "replay": " ".join(pycurl.version.split()[:3]),
        },
        "fabric_manager": "the simulator, over mTLS (RSA-2048) with BASIC, on the same cores",
        "rows": [],
        "errors": {},
        "seconds": {},
    }


def show(document):
    lines = []
    for row in document["rows"]:
        texts = wrap(row["work"], _TEXT_WIDTH), wrap(row["target"], _TEXT_WIDTH)
        lines += [[""] * 4] if lines else []
        lines += zip_longest(*texts, [_VERDICTS[row["met"]]], row["result"], fillvalue="")
    print_table(["WORK", "TARGET", "MET", "RESULT [95% bootstrap interval]"], lines)
    print("\n{cores} cores of {cpu}, load {load_at_start} at start".format(**document["hardware"]))
    print(", ".join(f"{name}: {version}" for name, version in document["versions"].items()))
    print(f"The FM is {document['fabric_manager']}.")
    print("The replay sends the requests of Slurm's own plugin; it is not Slurm.")
    if document["quick"]:
        print("A quick run is too small for verdicts.")
    for name, error in document["errors"].items():
        print(f"FAILED, no figures: {name}: {error}")
