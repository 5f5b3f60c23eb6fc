"""A stand-in for Slurm's sack socket, for what a real sackd would never say."""

import base64
import hmac
import json
import os
import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager

ANY_UID = 2**32 - 1


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def claims_of(payload, **changes):
    """A claim whose value is None is left out."""
    claims = {
        "context": "sack",
        "exp": int(time.time()) + 60,
        "payload": base64.b64encode(payload).decode(),
        "ruid": ANY_UID,
        "uid": os.geteuid(),
    } | changes
    return {name: value for name, value in claims.items() if value is not None}


def token_of(text, key=b"key"):
    """`text` is the claims, as a dictionary or as bytes that need not be JSON."""
    text = text if isinstance(text, bytes) else json.dumps(text).encode()
    signed = encoded(b'{"alg":"HS256"}') + b"." + encoded(text)
    return signed + b"." + encoded(hmac.digest(key, signed, "sha256"))


class FakeSackd(socketserver.ThreadingUnixStreamServer):
    """Verifies signatures only. `rejection`, `extra_claims` and `created` vary its answers."""

    rejection = b"\xff" * 4  # as Slurm 24.11; 26.05 sends nothing
    created = None

    def __init__(self, path):
        super().__init__(str(path), _Handler)
        self.path = str(path)
        self.extra_claims = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        _, length, kind = struct.unpack("!HII", self.rfile.read(10))
        body = self.rfile.read(length - 8)
        self.wfile.write({64001: self.create, 64002: self.verify}[kind](body))

    def create(self, body):
        if self.server.created is not None:
            return self.server.created
        reader, length = struct.unpack_from("!II", body)
        assert length == len(body) - 8
        token = token_of(claims_of(body[8:], ruid=reader, **self.server.extra_claims))
        return struct.pack("!I", len(token) + 1) + token + b"\0"

    def verify(self, body):
        assert body[-1:] == b"\0"
        token = body[4:].partition(b"\0")[0]
        claims = base64.urlsafe_b64decode(token.split(b".")[1] + b"==")
        return bytes(4) if token_of(claims) == token else self.server.rejection


@contextmanager
def deaf_socket(path, *, full):
    """Listens and never accepts, as a frozen sackd. A `full` backlog makes even connect wait."""
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as first:
        listener.bind(str(path))
        listener.listen(0)
        if full:
            first.connect(str(path))
        yield
