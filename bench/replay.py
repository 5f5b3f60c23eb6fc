"""A replay of the requests of Slurm's own plugin. It is not Slurm, and does none of its other work.

As there, requests go one after another, each with a new connection and a full TLS handshake.
"""

import json
import time
from contextlib import closing, contextmanager

import pycurl

from bench.measure import WorkNotDone, expect

_JOBS = "/fabric/collectives/jobs"


class Replay:
    """Each method returns its milliseconds, and checks the simulator's counts afterwards."""

    def __init__(self, sim):
        self._sim = sim
        self._options = {
            pycurl.CAINFO: str(sim.pki.ca),
            pycurl.SSLCERT: str(sim.pki.client_cert),
            pycurl.SSLKEY: str(sim.pki.client_key),
            pycurl.SSL_SESSIONID_CACHE: 0,
            pycurl.USERPWD: "cxi:" + (sim.authdir / "passwd").read_text().rstrip("\n"),
            pycurl.HTTPHEADER: ["Content-Type: application/json"],
            pycurl.PROXY: "",
            pycurl.TIMEOUT: 10,
        }
        self._ms = 0

    def first_step(self, name):
        with self._expecting(GET=1, POST=1, PATCH=1):
            self._send("GET", f"{_JOBS}/{name}", status=404)
            self._send("POST", _JOBS, {"jobID": name, "mcastLimit": 4})
            self._send("PATCH", f"{_JOBS}/{name}", {"jobSteps": {"0": None}})
        return self._ms

    def later_step(self, name, launch):
        """`launch` runs between the two requests, and returns its own milliseconds."""
        with self._expecting(GET=1, PATCH=1):
            self._send("GET", f"{_JOBS}/{name}")
            self._ms += launch()
            self._send("PATCH", f"{_JOBS}/{name}", {"jobSteps": {"1": None}})
        return self._ms

    @contextmanager
    def kept_connection(self):
        """Gives a function that times one GET without a handshake: a bare round trip to the FM."""
        path = f"{_JOBS}/{self._sim.plant('round-trip')['jobID']}"
        with closing(pycurl.Curl()) as curl:

            def round_trip():
                started = time.perf_counter()
                self._perform(curl, "GET", path)
                return (time.perf_counter() - started) * 1000

            round_trip()
            yield round_trip

    def sweep(self, orphans):
        with self._expecting(GET=1, DELETE=orphans):
            for link in json.loads(self._send("GET", f"{_JOBS}/"))["documentLinks"]:
                self._send("DELETE", link)
        expect("records left by the replay", self._sim.stats()["records"], 0)
        return self._ms

    @contextmanager
    def _expecting(self, **requests):
        self._sim.reset_stats()
        self._ms = 0
        yield
        stats = self._sim.stats()
        expect("the replay's requests", stats["requests"], requests)
        expect("the replay's connections", stats["connections"], sum(requests.values()))

    def _send(self, method, path, body=None, status=200):
        started = time.perf_counter()
        with closing(pycurl.Curl()) as curl:
            reply = self._perform(curl, method, path, body, status)
        self._ms += (time.perf_counter() - started) * 1000
        return reply

    def _perform(self, curl, method, path, body=None, status=200):
        for option, value in self._options.items():
            curl.setopt(option, value)
        curl.setopt(pycurl.URL, self._sim.url + path)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        if body:
            curl.setopt(pycurl.POSTFIELDS, json.dumps(body))
        try:
            reply = curl.perform_rb()
        except pycurl.error as error:
            raise WorkNotDone(f"the replay's {method} {path} failed: {error}") from None
        found = curl.getinfo(pycurl.RESPONSE_CODE)
        expect(f"the status of the replay's {method} {path}", found, status)
        return reply
