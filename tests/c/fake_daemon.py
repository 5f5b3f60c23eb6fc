"""A daemon that answers as a test tells it to, over real TCP and MUNGE."""

import contextlib
import socket
import struct
import subprocess
import threading

from slingshot.native.munge import Munge
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import as_user
from tests.support.waiting import wait_for

GRANT = {
    "status": "granted",
    "name": "prod-7",
    "token": "s3cret+token==",
    "url": "https://fm.example/fabric/collectives/multicasts",
    "addrs": "4",
    "min_nodes": "2",
}


def variables_of(step, grant=GRANT):
    return {
        "FI_CXI_COLL_JOB_ID": grant["name"],
        "FI_CXI_COLL_JOB_STEP_ID": str(step),
        "FI_CXI_COLL_MCAST_TOKEN": grant["token"],
        "FI_CXI_COLL_FABRIC_MGR_URL": grant["url"],
        "FI_CXI_HWCOLL_ADDRS_PER_JOB": grant["addrs"],
        "FI_CXI_HWCOLL_MIN_NODES": grant["min_nodes"],
    }


def lines(fields):
    """A key whose value is None is left out."""
    return "".join(f"{k}={v}\n" for k, v in fields.items() if v is not None).encode()


def frame(body):
    return struct.pack("!I", len(body)) + body


def dead_address():
    return f"127.0.0.1:{free_port()}"


class Call:
    """One request, and the ways to answer it."""

    def __init__(self, connection, munged, stopping, clock):
        self.connection = connection
        self.stopping = stopping
        self._clock = clock
        self.answered = self.abandoned = False
        self._munge_socket = munged.socket
        self.munge = Munge(munged.socket)
        with connection.makefile("rb") as stream:
            (length,) = struct.unpack("!I", stream.read(4))
            self.credential = stream.read(length)
        self.uid, payload = self.munge.decode(self.credential)
        self.request = dict(line.split("=", 1) for line in payload.decode().splitlines())

    def silence(self):
        """Lets the time of a client on a held clock pass during the block."""
        return self._clock.silence(self.connection) if self._clock else contextlib.nullcontext()

    def payload(self, **fields):
        return lines({"v": 1, "nonce": self.request["nonce"], **fields})

    def sign(self, payload, user=None):
        if user is None:
            return self.munge.encode(payload, self.uid)
        command = as_user(user, ["munge", f"--socket={self._munge_socket}", f"-u{self.uid}"])
        return subprocess.check_output(command, input=payload).strip()

    def send(self, data):
        self.answered = True
        self.connection.sendall(data)

    def reply(self, user=None, **fields):
        self.send(frame(self.sign(self.payload(**fields), user)))


def healthy(call):
    if call.request.get("ack") != "0":
        call.reply(**(GRANT if call.request["op"] == "grant" else {"status": "ok"}))


def frozen(call):
    """Sends nothing and keeps the connection, so only the client can end the wait."""
    with call.silence():
        call.abandoned = call.connection.recv(1) == b"" and not call.answered
    call.stopping.wait()


def replying(**fields):
    return lambda call: call.reply(**fields)


class FakeDaemon:
    """Runs `script(call)` for each request, then closes the connection."""

    def __init__(self, munged, script=healthy, host="127.0.0.1", port=0, clock=None):
        self.script = script
        self.calls = []
        self.connections = 0
        self._munged = munged
        self._clock = clock
        self._stopping = threading.Event()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family)
        self.port = self._listener.getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def requests(self, op):
        return [call.request for call in self.calls if call.request["op"] == op]

    def await_request(self, op):
        (request,) = wait_for(lambda: self.requests(op), f"a request to {op}")
        return request

    def await_abandoned(self, op):
        """The client gave up on each such request, without a byte or a close from us."""

        def abandoned():
            return {call.abandoned for call in self.calls if call.request["op"] == op} == {True}

        wait_for(abandoned, f"the client to abandon its {op} while the daemon hangs")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        # The client may hang up at any point.
        with connection, contextlib.suppress(OSError):
            if connection.recv(1, socket.MSG_PEEK):
                call = Call(connection, self._munged, self._stopping, self._clock)
                self.calls.append(call)
                self.script(call)
