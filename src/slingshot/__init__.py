"""HPE Slingshot hardware collectives for Slurm jobs.

The names in `__all__` are the public interface; see docs/api.md. Submodules are internal,
except for `sim` and `probe`.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from slingshot.collectives import Collectives
    from slingshot.config import Config, load_config
    from slingshot.errors import ConfigError, Refused, SlingshotError, TryAgain
    from slingshot.model import VARIABLES, Grant

__all__ = [
    "VARIABLES",
    "Collectives",
    "Config",
    "ConfigError",
    "Grant",
    "Refused",
    "SlingshotError",
    "TryAgain",
    "load_config",
]


def __getattr__(name: str) -> object:
    # Imported on first use, so that each command loads only what it needs.
    if name in __all__:
        for home in "errors", "model", "config", "collectives":
            module = importlib.import_module(f"slingshot.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'slingshot' has no attribute {name!r}")
