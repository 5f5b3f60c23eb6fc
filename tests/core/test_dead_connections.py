"""A POST on a connection that may have died."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from slingshot import Collectives
from slingshot.core.service import Service
from slingshot.errors import DeadConnection, FabricError
from slingshot.fabric import Fabric, connections
from slingshot.fabric.tls import TlsClient
from tests.support.core import OWNER, Clock, MemorySlurm, config_for
from tests.support.waiting import wait_for


@pytest.fixture
def sim(make_sim, impatient_with_fm):
    return make_sim()


@pytest.fixture
def config(sim):
    return config_for(sim, fm_timeout=600)


@pytest.fixture
def fabric(config):
    return Fabric(config)


@pytest.fixture
def grant(config, fabric):
    slurm = MemorySlurm()
    slurm.set(1)
    it = Collectives(config, _service=Service(config, fabric=fabric, slurm=slurm))
    yield lambda: it.setup_step(1, 0, uid=OWNER, nodes=2, timeout=30)
    it.stop(0)


def posts(sim):
    return sum(request["method"] == "POST" for request in sim.requests())


def test_post_is_not_repeated_and_what_follows_gets_new_connections(sim, fabric):
    fabric.get("prod-1")
    sim.silence_connections()
    with pytest.raises(DeadConnection) as caught:
        fabric.create("prod-1", 4)
    error = caught.value
    assert (error.status, error.unsent, error.transient, error.outage) == (0, False, True, False)
    wait_for(lambda: posts(sim), "the simulator to read the POST")
    assert (posts(sim), sim.stats()["connections"]) == (1, 1)
    assert (fabric.get("prod-1"), sim.stats()["connections"]) == (None, 2)
    assert (fabric.create("prod-1", 4).limit, sim.stats()["connections"]) == (4, 3)


def test_post_whose_new_connection_is_closed_without_a_reply_may_have_arrived(sim, fabric):
    sim.add_fault("drop", method="POST")
    with pytest.raises(FabricError, match="closed the connection without a reply") as caught:
        fabric.create("prod-1", 4)
    assert (posts(sim), caught.value.unsent) == (1, False)


def test_post_that_the_fm_dies_on_has_arrived_though_libcurl_is_then_refused(tmp_path):
    (tmp_path / "passwd").write_text("word")
    bodies = []

    class Dying(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.server_close()
            self.close_connection = True

    with HTTPServer(("127.0.0.1", 0), Dying) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        fabric = Fabric(
            config_for(fm_url=url, fm_auth="BASIC", fm_authdir=tmp_path, fm_timeout=600)
        )
        assert fabric.get("prod-1") is None
        for is_unsent in False, True:
            with pytest.raises(FabricError, match="refused the connection") as caught:
                fabric.create("prod-1", 4)
            assert (len(bodies), caught.value.unsent) == (1, is_unsent)


def test_connection_that_dies_between_the_get_and_the_post_costs_no_grant(
    sim, fabric, grant, monkeypatch
):
    def create_once_silenced(*arguments):
        monkeypatch.setattr(fabric, "create", create)
        sim.silence_connections()
        return create(*arguments)

    create = fabric.create
    monkeypatch.setattr(fabric, "create", create_once_silenced)
    assert grant().token == sim.jobs()["prod-1"]["sessionToken"]
    assert posts(sim) == 2


@pytest.mark.parametrize("act_first", [False, True])
def test_slow_post_ends_in_one_record_and_is_cut_short_only_once(sim, grant, act_first):
    sim.add_fault("slow", method="POST", delay_ms=1500, act_first=act_first)
    token = grant().token
    assert [record["sessionToken"] for record in sim.jobs().values()] == [token]
    assert posts(sim) <= 2 - act_first


def test_fm_that_is_slow_at_every_post_is_given_longer(sim, config, monkeypatch):
    def request(client, method, *arguments, real=TlsClient.request, **options):
        clock.time += 100 * (method == "POST")
        return real(client, method, *arguments, **options)

    monkeypatch.setattr(TlsClient, "request", request)
    monkeypatch.setattr(connections, "_MIN_PATIENCE_SECONDS", 0.01)
    sim.add_fault("slow", method="POST", delay_ms=100)
    fabric = Fabric(config, runtime=(clock := Clock()))
    fabric.create("prod-1", 4)
    fabric.get("prod-1")  # a quick reply of another kind changes nothing
    fabric.create("prod-2", 4)
    assert (posts(sim), sim.stats()["connections"]) == (2, 1)
