"""The HTTP server of metrics_listen: /healthz, /readyz, and the metrics on every other path."""

import socket
import threading
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

import prometheus_client as prometheus

from slingshot.core.service import Service
from slingshot.daemon.monitor.readiness import Check, Readiness
from slingshot.logs import Trouble
from slingshot.text import printable

# Scrapers share the daemon's descriptors with srun, and must not use them up.
MAX_SCRAPES = 32
_SCRAPE_SECONDS = 5


class WebServer(ThreadingHTTPServer):
    """prometheus_client's own server keeps any number of idle connections for ever."""

    def __init__(
        self,
        listener: socket.socket,
        scraped: prometheus.CollectorRegistry,
        service: Service,
        readiness: Readiness,
    ) -> None:
        class Handler(prometheus.MetricsHandler):
            registry = scraped
            timeout = _SCRAPE_SECONDS

            def do_GET(self) -> None:
                route = self.path.partition("?")[0].rstrip("/")
                if route == "/healthz":
                    problem = readiness.why_not_alive()
                    self._verdict({Check.ALIVE: problem} if problem else {}, "ok")
                elif route == "/readyz":
                    paused = "paused: running jobs keep their collectives, and new ones get none"
                    self._verdict(readiness.problems(), paused if service.pause else "ok")
                elif self.command == "HEAD":
                    self.send_error(HTTPStatus.NOT_IMPLEMENTED)
                else:
                    super().do_GET()

            do_HEAD = do_GET

            def _verdict(self, problems: dict[Check, str], otherwise: str) -> None:
                lines = [f"{check}: {printable(text, 600)}" for check, text in problems.items()]
                body = "".join(f"{line}\n" for line in lines or [otherwise]).encode()
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

        super().__init__(listener.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._places = threading.Semaphore(MAX_SCRAPES)
        self._trouble = Trouble("answering on metrics_listen")

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except (RuntimeError, MemoryError) as error:  # no thread has started to give the place back
            self._places.release()
            self.shutdown_request(request)
            self._trouble.report(OSError(f"{error}; raise the limit of tasks"))
        else:
            self._trouble.clear()

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the scraper gave up
        finally:
            self._places.release()
