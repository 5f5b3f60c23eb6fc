"""A way back out of the tests' network namespace, for pip and other package tools."""

import ctypes
import os

_CLONE_NEWNET = 0x40000000
# conftest.py imports this module before it enters the private network.
_MACHINE = os.open("/proc/self/ns/net", os.O_RDONLY)


def outside_network():
    """A `preexec_fn` that puts one child back on the machine's network. Needs root."""
    if ctypes.CDLL(None, use_errno=True).setns(_MACHINE, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot return to the machine's network")
