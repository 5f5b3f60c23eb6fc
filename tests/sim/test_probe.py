"""The probe takes what libfabric takes, and goes through a proxy when libfabric would."""

import json
import selectors
import socket
import socketserver
import threading

import pytest

from slingshot.probe import ProbeError, create_multicast


@pytest.fixture
def sim(make_sim):
    return make_sim(auth="NONE")


@pytest.fixture
def task(sim):
    return {
        "FI_CXI_COLL_JOB_ID": "a-1",
        "FI_CXI_COLL_JOB_STEP_ID": "0",
        "FI_CXI_COLL_MCAST_TOKEN": sim.plant("a-1")["sessionToken"],
        "FI_CXI_COLL_FABRIC_MGR_URL": f"{sim.task_url}/fabric/collectives/multicasts",
    }


@pytest.fixture
def proxy(sim, monkeypatch):
    """An HTTP proxy that leads only to the simulator. Gives its URL, and the requests it saw."""
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    seen, port = [], int(sim.task_url.rpartition(":")[2])

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            seen.append(self.rfile.readline().split()[0])
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            # select() fails past descriptor 1023, which a process that has run many tests reaches.
            fm = socket.create_connection(("127.0.0.1", port))
            with fm, selectors.DefaultSelector() as selector:
                selector.register(fm, selectors.EVENT_READ, self.request)
                selector.register(self.request, selectors.EVENT_READ, fm)
                while data := (ready := selector.select()[0][0]).fileobj.recv(65536):
                    ready.data.sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", seen
        server.shutdown()


def test_a_proxy_is_used_unless_no_proxy_names_the_host(task, proxy, monkeypatch):
    url, seen = proxy
    create_multicast(task | {"https_proxy": url})
    assert seen == [b"CONNECT"]
    monkeypatch.setenv("HTTPS_PROXY", url)
    create_multicast(task)
    create_multicast(task | {"no_proxy": "localhost,127.0.0.1"})
    assert seen == [b"CONNECT"] * 2


def test_a_dead_proxy_is_named_without_its_password(task, proxy):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(ProbeError, match="https_proxy is set") as error:
            create_multicast(task | {"https_proxy": url})
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("root", "accepted"),
    [
        ("00:00:00:0A:B0:F1", True),
        ("0:0:0:a:b0:f1", True),
        ("0:0:0:a:b0:f1 (port 3)", True),
        ("0:0:0:a:b0:f2", False),
        ("A:B0:F1", False),
        ("1:0:0:a:b0:f1", False),
    ],
)
def test_the_root_is_read_as_a_number(sim, task, root, accepted):
    sim.add_fault("raw", body=json.dumps({"mcastID": 7, "hwRoot": root}))
    if accepted:
        assert create_multicast(task, macs=["0:00:01", "A:B0:F1"]) == (7, root)
    else:
        with pytest.raises(ProbeError, match="no hwRoot"):
            create_multicast(task, macs=["0:00:01", "A:B0:F1"])


@pytest.mark.parametrize(
    ("message", "reading"),
    [
        ("Error 01: no more", "job quota reached"),
        ("03: none", "no root available"),
        ("Error: 01: no more", "server error"),
        ("11: other", "server error"),
    ],
)
def test_a_shortages_code_stands_before_the_first_colon(sim, task, message, reading):
    sim.add_fault("raw", status=507, body=json.dumps({"message": message}))
    with pytest.raises(ProbeError, match=reading):
        create_multicast(task)


def test_a_long_busy_spell_is_waited_out(sim, task, monkeypatch):
    monkeypatch.setattr("slingshot.probe._BUSY_PAUSE_S", 0)
    sim.add_fault("status", status=409, times=25)
    assert create_multicast(task).id == 0


def test_the_remedy_for_a_missing_ca_offers_only_what_the_configuration_takes(task, tmp_path):
    with pytest.raises(ProbeError) as error:
        create_multicast(task, tmp_path / "missing")
    assert "no" not in error.value.remedy.replace(",", " ").split()
