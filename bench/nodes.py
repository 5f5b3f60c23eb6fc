"""The requests that a job causes, by its number of nodes."""

import os
import socket
import socketserver
import threading
from collections import Counter
from contextlib import contextmanager

from bench.measure import Row, expect
from bench.tools import NO_SWEEPS, wait_for_patches
from slingshot.protocol import wire
from tests.support.site import tasks_in
from tests.support.waiting import wait_for


def request_counts(rig):
    """daemon and FM requests for jobs of 2, 16 and 64 real nodes"""
    sizes = rig.size((2, 16, 64), (2, 4))
    cluster, sim = rig.cluster(max(sizes)), rig.simulator()
    cluster.plug(daemon_user=os.geteuid())
    daemon = rig.daemon(sim, cluster.env, cluster.ports[1], cleanup_period=NO_SWEEPS)
    connections = rig.enter(_counting_relay(cluster.ports[0], daemon.address))
    counts, listings = {}, {}
    for size in sizes:
        connections.clear()
        sim.reset_stats()
        sim.clear_requests()
        tasks = tasks_in(cluster.run("srun", f"-N{size}", cluster.show_env).stdout)
        expect("each task's number of variables", [len(task) for task in tasks], [6] * size)
        wait_for_patches(sim, 1)
        wait_for(lambda: not sim.jobs(), "the job's record to be deleted", 60)
        cluster.cancel_all()
        requests = Counter(
            "list" if r["path"].endswith("/jobs/") else r["method"] for r in sim.requests()
        )
        # Listings are counted apart: the daemon repeats them until Slurm shows the job as ended,
        # so their number depends on timing.
        listings[size] = requests.pop("list", 0)
        counts[size] = {"daemon": len(connections), "fm": dict(requests)}
    yield Row(
        "node_counts",
        f"a one-step job on {', '.join(map(str, sizes))} real nodes, from start to DELETE",
        "the same number of daemon and FM requests, apart from listings while it is completing",
        all(count == counts[sizes[0]] for count in counts.values()),
        [
            f"{size} nodes: daemon {count['daemon']}, FM {sum(count['fm'].values())} "
            f"and {listings[size]} listing(s)"
            for size, count in counts.items()
        ],
        {"requests": counts, "fm_listings": listings},
    )


@contextmanager
def _counting_relay(port, daemon_address):
    """Yields a list that grows by one for each connection, which is one request."""
    connections = []

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            connections.append(self.client_address)
            header = self.rfile.read(wire.HEADER_BYTES)
            with socket.create_connection(daemon_address, 30) as daemon:
                daemon.sendall(header + self.rfile.read(wire.frame_length(header)))
                while reply := daemon.recv(wire.MAX_REPLY_BYTES):
                    self.wfile.write(reply)

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield connections
        finally:
            server.shutdown()
