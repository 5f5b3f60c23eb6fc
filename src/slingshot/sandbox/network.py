"""A network namespace with only loopback.

Slurm's daemons listen on every address. In here nobody else can reach them, and their ports
cannot clash with those of a real cluster or of another run.
"""

import ctypes
import fcntl
import functools
import itertools
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from slingshot.errors import SlingshotError, on_os_error

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCGIFFLAGS = 0x8913
_SIOCSIFFLAGS = 0x8914
_SIOCSIFADDR = 0x8916
_IFF_UP = 1
_IFREQ_FLAGS = struct.Struct("16sH22x")
_IFREQ_ADDRESS = struct.Struct("16sH2x4s16x")

_GET_NAMESPACES = (
    "run as root (in a container, with CAP_SYS_ADMIN and CAP_NET_ADMIN), or allow "
    "unprivileged user namespaces"
)
# Below the range from which the kernel picks, so no other socket takes one by chance.
_ports = itertools.cycle(range(17000, 32000))


@functools.cache
def enter_private_network() -> None:
    """Moves this process, and all that it starts from now on. Call it before starting threads."""
    problem = "cannot make a network namespace for the private cluster"
    with on_os_error(SlingshotError, problem, _GET_NAMESPACES):
        _unshare_network()
        _configure_loopback()


def only_loopback_is_up() -> bool:
    with socket.socket() as control:
        return all(
            name == "lo" or not _flags(control, name) & _IFF_UP for _, name in socket.if_nameindex()
        )


def free_port() -> int:
    """A port that is neither in use nor was handed out lately."""
    while True:
        port = next(_ports)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            return port


def _unshare_network() -> None:
    """An ordinary user also needs a user namespace, and keeps the same ids in it."""
    uid, gid = os.geteuid(), os.getegid()
    # The os module has unshare only from Python 3.12.
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET | (_CLONE_NEWUSER if uid else 0)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if uid:
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def _configure_loopback() -> None:
    with socket.socket() as control:
        flags = _flags(control, "lo") | _IFF_UP
        fcntl.ioctl(control, _SIOCSIFFLAGS, _IFREQ_FLAGS.pack(b"lo", flags))
        # Slurm resolves with AI_ADDRCONFIG, which finds nothing if 127.0.0.1 is the only address.
        second = _IFREQ_ADDRESS.pack(b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(control, _SIOCSIFADDR, second)


def _flags(control: socket.socket, interface: str) -> int:
    reply = fcntl.ioctl(control, _SIOCGIFFLAGS, _IFREQ_FLAGS.pack(interface.encode(), 0))
    return int(_IFREQ_FLAGS.unpack(reply)[1])
