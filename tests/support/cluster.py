"""A real Slurm cluster with the plugin, its epilog and two scripts for tasks to run."""

from pathlib import Path
from types import MappingProxyType

from slingshot.sandbox.network import free_port
from tests.support.sandbox import Cluster

# Prints one line per task: "TASK", a label, and the task's FI_CXI_* variables.
SHOW_ENV = """#!/bin/sh
echo TASK "${1:--}" $(env | grep ^FI_CXI_ | sort)
"""
# Rank 0 takes a multicast address as libfabric would; then every task runs the arguments.
JOIN = """#!/bin/sh
if [ "${SLURM_PROCID:-0}" = 0 ]; then
    curl -ksS --fail-with-body -o /dev/null "$FI_CXI_COLL_FABRIC_MGR_URL" \\
        -H "Authorization: Bearer $FI_CXI_COLL_MCAST_TOKEN" -H "Content-Type: application/json" \\
        -d "$(printf '{"macs": ["0:%02X:%02X"], "vni": 1, "timeout": 1000,
            "jobID": "%s", "jobStepID": "%s"}' $(($$ / 256 % 256)) $(($$ % 256)) \\
            "$FI_CXI_COLL_JOB_ID" "$FI_CXI_COLL_JOB_STEP_ID")" || exit 9
fi
exec "${@:-true}"
"""


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


class PluggedCluster(Cluster):
    """A cluster whose plugin and epilog are set up for daemons on `ports`."""

    # Of the plugin's arguments. srun and the epilog give up only where a test asks for that.
    defaults = MappingProxyType({"timeout_ms": 30000, "min_nodes": 2})

    def __init__(self, directory, munged, plugin_dir, **options):
        self.plugin_dir = Path(plugin_dir)
        self.ports = [free_port(), free_port()]
        super().__init__(directory, munged, epilog=Path(directory, "epilog"), **options)
        self.show_env = write_script(self.directory / "show-env", SHOW_ENV)
        self.join = write_script(self.directory / "join", JOIN)

    def start(self):
        self.plug()
        super().start()
        self.plug()

    def plug(self, *, daemons=1, hint=True, **arguments):
        """Rewrites the plugin's arguments, and the epilog that sends the job-end hint.

        None leaves an argument out. A step spends all of `timeout_ms` on a fault that may pass, as
        `require` does on an absent daemon, so a test of either shortens it.
        """
        servers = ",".join(f"127.0.0.1:{port}" for port in self.ports[:daemons])
        common = {"server": servers, **self.munged.settings, **self.defaults}
        words = " ".join(f"{k}={v}" for k, v in (common | arguments).items() if v is not None)
        self.set_plugstack(f"optional {self.plugin_dir}/spank_slingshot.so {words}")
        notify = f"{self.plugin_dir}/slingshot-notify {words}" if hint else ""
        draft = write_script(self.directory / "epilog.new", f"#!/bin/sh\n{notify}\n")
        draft.replace(self.directory / "epilog")
