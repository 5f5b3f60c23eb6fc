"""`slingshot-admin` as a child process, with time limits changed that no setting governs."""

import sys

_PROGRAM = """
import importlib
for path, value in {!r}.items():
    module, _, name = path.rpartition(".")
    module = importlib.import_module("slingshot." + module)
    assert hasattr(module, name), path
    setattr(module, name, value)
import slingshot.__main__
"""


def admin_with(constants):
    """Its command line. A key is a constant's dotted name below `slingshot`."""
    return sys.executable, "-c", _PROGRAM.format(constants)
