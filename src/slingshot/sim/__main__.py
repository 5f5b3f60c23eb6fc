"""The child of SimulatorProcess: reads one line of options, and lives while its stdin is open."""

import asyncio
import json
import signal
import sys
from pathlib import Path

from slingshot.sim.controls import Controls
from slingshot.sim.options import Options, SimulatorError
from slingshot.sim.process import serve


async def _report_ready(_: Controls) -> None:
    loop = asyncio.get_running_loop()

    def parent_gone() -> None:
        loop.remove_reader(sys.stdin)
        signal.raise_signal(signal.SIGTERM)

    loop.add_reader(sys.stdin, parent_gone)
    print("ready", flush=True)


try:
    serve(Path(sys.argv[1]), Options(**json.loads(sys.stdin.readline())), _report_ready)
except (SimulatorError, OSError) as error:
    print(error)
    sys.exit(1)
