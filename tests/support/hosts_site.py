"""A site on separate hosts."""

import json
import os
import signal
from pathlib import Path

from tests.support.site import Site
from tests.support.waiting import wait_for

HEALTHY = {"idle", "mixed", "allocated", "completing"}


class HostsSite(Site):
    """The daemon is on the controller, and only that host has its settings and credentials."""

    def __init__(self, cluster, sim):
        super().__init__(cluster, cluster.directory, sim.pki)
        self.sim = sim

    def start_daemon(self, cleanup_period=1):
        settings = self.sim.settings()
        files = [Path(value) for key, value in settings.items() if value.startswith("/")]
        controller = self.cluster.hosts["ctl"]
        for path in *files, *self.sim.authdir.iterdir():
            if path.is_file():
                controller.write(path, path.read_text(), 600)
        settings |= {"hwcoll_num_nodes": 2, "hwcoll_addrs_per_job": 4}
        settings |= {"cleanup_period": cleanup_period}
        settings |= {"auth": "slurm"} if self.cluster.has_sackd else {}
        text = "".join(f"{key}={value}\n" for key, value in settings.items())
        controller.write("/etc/slurm/slingshot.conf", text)
        process, self._log = self.cluster.serve("ctl", "slingshot-admin", "serve", "--debug")
        self.daemons.append(process)
        wait_for(lambda: "is listening" in self.log(), "the daemon to listen", 120)
        wait_for(self.has_swept, "the first sweep", 120)

    def log(self):
        return self._log.read_text()

    def admin(self, *arguments, host="ctl", **options):
        options = {"host": host, "check": False, "timeout": 300, **options}
        return self.run("slingshot-admin", *arguments, **options)

    def document(self, *arguments, **options):
        result = self.admin(*arguments, "--json", **options)
        assert result.stdout, result.stderr
        return result.returncode, json.loads(result.stdout)

    def has_swept(self):
        _, status = self.document("status")
        return status["daemons"][0]["last_good_sweep_age_seconds"] is not None

    def wait_for_a_whole_sweep(self):
        """A sweep begins by listing the records, and only after the one before has ended."""

        def listings():
            return sum(
                r["method"] == "GET" and r["path"].rstrip("/").endswith("/jobs")
                for r in self.sim.requests()
            )

        before = listings()
        wait_for(lambda: listings() >= before + 2, "a whole sweep", 120)

    def verify_nodes(self):
        """The exit status, the host lists that are not empty, and the whole answer."""
        status, answer = self.document("verify", "--all-nodes")
        return status, {kind: nodes for kind, nodes in answer["fleet"].items() if nodes}, answer

    def token(self, job):
        return self.sim.jobs()[f"prod-{job}"]["sessionToken"]

    def deletions(self):
        return [name for method, name, _ in self.writes() if method == "DELETE"]

    def close(self):
        try:
            assert set(self.cluster.node_states().values()) <= HEALTHY
            assert "Traceback" not in self.log()
        finally:
            print(self.cluster.logs())
            for daemon in self.daemons:
                os.killpg(daemon.pid, signal.SIGKILL)
                daemon.wait()
            self.cluster.cancel_all()
