"""The server of metrics_listen, on a machine that runs out of threads."""

import http.client
import socket
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from slingshot.daemon.monitor.web import MAX_SCRAPES, WebServer
from tests.support.core import refuse_thread


@pytest.fixture
def get():
    listener = socket.create_server(("127.0.0.1", 0))
    readiness = SimpleNamespace(why_not_alive=lambda: None)

    def status_of(path):
        with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=30)) as client:
            client.request("GET", path)
            return client.getresponse().status

    with WebServer(listener, CollectorRegistry(), None, readiness) as server:
        threading.Thread(target=server.serve_forever).start()
        yield status_of
        server.shutdown()


def test_it_answers_again_once_threads_can_start(get, monkeypatch, caplog, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse_thread)
        for _ in range(MAX_SCRAPES + 1):
            with pytest.raises(ConnectionError):
                get("/healthz")
    assert (get("/healthz"), get("/metrics")) == (200, 200)
    assert caplog.text.count("raise the limit of tasks") == 1
    assert "Traceback" not in capsys.readouterr().err
