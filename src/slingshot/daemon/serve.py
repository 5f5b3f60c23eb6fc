"""Starts the daemon's parts, and stops them in order on a signal."""

import asyncio
import os
import resource
import signal
import socket
from contextlib import suppress

from slingshot import __version__, server
from slingshot.collectives import Collectives, Core, make_core
from slingshot.config import Config
from slingshot.daemon.handler import Handler
from slingshot.logs import log
from slingshot.metrics import Metrics
from slingshot.native.munge import Munge

# Descriptors for everything but clients: the fabric manager, Slurm's commands, metrics.
_SPARE_FILES = 512
_FINISH_ANSWERS_SECONDS = 3


def serve(config: Config) -> None:
    """Returns after SIGTERM or SIGINT, once the queued releases have been sent."""
    listener = server.listen(config.listen)
    metrics, core = _metered_core(config)
    with Collectives(config, _core=core) as collectives:
        asyncio.run(_answer(config, listener, Handler(collectives, core, metrics)))
    log.info("stopped")


def _metered_core(config: Config) -> tuple[Metrics, Core | None]:
    if not config.metrics_listen:
        nothing = Metrics()
        return nothing, make_core(config, nothing)
    from slingshot.daemon.prometheus import PrometheusMetrics  # slow to import

    metrics = PrometheusMetrics()
    core = make_core(config, metrics)
    metrics.serve(config.metrics_listen, config, core)
    return metrics, core


async def _answer(config: Config, listener: socket.socket, handler: Handler) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, log.info, "SIGHUP ignored: restart to reread settings")
    edge = server.Server(listener, Munge(config.munge_socket), handler, _connection_limit())
    log.info("slurm-slingshot %s is listening on %s", __version__, config.listen)
    _tell_systemd("READY=1")
    await stop.wait()
    _tell_systemd("STOPPING=1")
    await edge.close(_FINISH_ANSWERS_SECONDS)


def _connection_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, min(hard, server.MAX_CONNECTIONS + _SPARE_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    limit = min(server.MAX_CONNECTIONS, max(files - _SPARE_FILES, files // 2))
    if limit < server.MAX_CONNECTIONS:
        log.warning("serving only %d connections at once; raise the open-file limit", limit)
    return limit


def _tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, suppress(OSError):
            systemd.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
