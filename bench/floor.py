"""floor.py PORT MUNGE_SOCKET [NAME]: a bare MUNGE echo over TCP, the least that a grant could cost.

With NAME, the echo is a whole grant of that record, so that the plugin accepts it.
"""

import socket
import sys

from slingshot.native.munge import Munge

# Makes the echo as long as the daemon's grant with the simulator's token and URL.
REPLY_BYTES = 187


def serve(port, munge, name=None):
    grant = name and f"name={name}\ntoken=t\nurl=https://fm\naddrs=4\nmin_nodes=2\n".encode()
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)  # as the daemon does
    print("ready", file=sys.stderr, flush=True)
    while True:
        with listener.accept()[0] as connection:
            # On loopback a frame arrives whole. If one did not, MUNGE would reject it.
            uid, payload = munge.decode(connection.recv(4096)[4:])
            if grant and b"\nack=0\n" in payload:
                continue
            payload += b"status=granted\n"
            reply = munge.encode(payload + grant if grant else payload.ljust(REPLY_BYTES), uid)
            connection.sendall(len(reply).to_bytes(4, "big") + reply)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Munge(sys.argv[2]), *sys.argv[3:])
