"""The demo's task: prints its variables, and takes a multicast address as libfabric would."""

import os
import sys

from slingshot.probe import create_multicast

rank, node = os.environ["SLURM_PROCID"], os.environ["SLURMD_NODENAME"]
variables = {name: value for name, value in os.environ.items() if name.startswith("FI_CXI_")}
lines = [f"task {rank} on {node}:"]
for name, value in sorted(variables.items()):
    shown = f"*** ({len(value)} characters)" if name.endswith("TOKEN") else value
    lines.append(f"  {name}={shown}")
if rank == "0":
    multicast = create_multicast(variables)
    lines.append(f"  created multicast {multicast.id}, rooted at {multicast.root}")
print(*lines, "ready", sep="\n", flush=True)
sys.stdin.read()  # the step lasts until the demo has shown the fabric manager's record
