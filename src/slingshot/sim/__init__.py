"""A simulated fabric manager with real TLS. Needs the extra [sim].

It imports nothing else from this project, so that it cannot share the client's mistakes.
The names in `__all__` are public; the submodules are internal.
"""

from slingshot.sim.handles import Simulator, SimulatorProcess
from slingshot.sim.options import QUIRKS, SimulatorError
from slingshot.sim.pki import Identity, Pki

__all__ = ["QUIRKS", "Identity", "Pki", "Simulator", "SimulatorError", "SimulatorProcess"]
