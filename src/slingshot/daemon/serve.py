"""Starts the daemon's parts, reloads on SIGHUP, and stops them in order on SIGTERM."""

import asyncio
import faulthandler
import resource
import signal
import socket
from pathlib import Path

from slingshot import __version__
from slingshot.config import Config, load_config
from slingshot.config.state import prepare_state_dir
from slingshot.core.service import Service
from slingshot.daemon import server, systemd
from slingshot.daemon.comments import Comments
from slingshot.daemon.handler import Handler
from slingshot.daemon.history import History
from slingshot.daemon.hold import Hold
from slingshot.daemon.monitor.readiness import Readiness
from slingshot.daemon.reload import Reloader
from slingshot.daemon.watchdog import Watchdog
from slingshot.logs import log
from slingshot.protocol.auth import Authenticator
from slingshot.slurm import connect
from slingshot.text import printable

# Descriptors for everything but clients: the fabric manager, Slurm's commands, metrics.
_SPARE_FILES = 512
_FINISH_ANSWERS_SECONDS = 3


def serve(file: Path) -> None:
    """Returns after SIGTERM or SIGINT, once the queued releases have been sent."""
    # The watchdog ends the daemon with SIGABRT. The log then shows where each thread stood.
    faulthandler.enable()
    reloader = Reloader(file)
    # Not the event loop's handler: SIGHUP must not end the daemon while it starts or stops.
    signal.signal(signal.SIGHUP, lambda *_: reloader.request())
    config = load_config(file, check_files=True)
    listener = server.listen(config.listen, from_systemd=True)
    state_dir = prepare_state_dir(config)
    slurm = connect(config)
    service = Service(config, slurm=slurm, state_dir=state_dir)
    history = History(service, state_dir)
    handler = Handler(service, reloader, history)
    auth = Authenticator(config.auth, config.munge_socket)
    readiness = Readiness(service)
    if config.metrics_listen:
        from slingshot.daemon.prometheus import Metrics  # slow to import

        Metrics(service, reloader, history, readiness, auth).serve(config.metrics_listen)
    history.start()
    Comments(service).start()
    service.start()
    Hold(service, slurm, lambda: readiness.plugin.settings.server).start()
    reloader.start(service, lambda outcome: systemd.notify(f"STATUS={printable(outcome, 1000)}"))
    connections = _connection_limit()
    service.line.capacity = connections // 2  # waiting steps must not lock out the others
    try:
        asyncio.run(_answer(config, listener, handler, auth, readiness, connections))
    finally:
        service.stop()
        history.stop()
    log.info("stopped")


async def _answer(
    config: Config,
    listener: socket.socket,
    handler: Handler,
    auth: Authenticator,
    readiness: Readiness,
    connections: int,
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, stop.set)
    period = systemd.watchdog_seconds()
    watchdog = Watchdog(handler, period)
    edge = server.Server(listener, auth, watchdog, handler.is_costly, connections)
    readiness.start()
    log.info("slurm-slingshot %s is listening on %s", __version__, config.listen)
    systemd.notify("READY=1")
    beating = loop.create_task(watchdog.beat(listener)) if period else None
    await stop.wait()
    if beating:
        beating.cancel()
    systemd.notify("STOPPING=1")
    await edge.close(_FINISH_ANSWERS_SECONDS)


def _connection_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, min(hard, server.MAX_CONNECTIONS + _SPARE_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    limit = min(server.MAX_CONNECTIONS, max(files - _SPARE_FILES, files // 2))
    if limit < server.MAX_CONNECTIONS:
        log.warning("serving only %d connections at once; raise the open-file limit", limit)
    return limit
