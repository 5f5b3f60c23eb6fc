"""Remedies that depend on how this was installed: by the packages, or with pip. Internal."""

import sys
from pathlib import Path

# The packages' folder. `install --prefix /usr` uses it too, but leaves a list of its files.
PACKAGED = Path("/usr/lib/slurm-slingshot")
_PLUGIN_PACKAGE = "the package slurm-slingshot-plugin"
BUILD_FOR_EACH = (
    "give each architecture its own build at that path, in a folder that the others do not share: "
    "run `slingshot-admin build-plugin DIR` on such a host, or with a cross compiler in CC"
)
_OUR_LIBRARY = Path(__file__).parents[1]


def how_to_get_module(name: str) -> str:
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names:
        return (
            f"it is part of Python, so install the rest of {sys.executable} (on SLES, the package "
            f"python3{sys.version_info.minor}), or use a Python that was built with it"
        )
    if not _is_packaged():
        return 'in the source directory, run: pip install ".[sim]"'
    if top == "aiohttp":
        return "the packages leave out the simulator; install from source with pip to get it"
    return "install the package slurm-slingshot again"


def how_to_list_plugin() -> str:
    if _is_packaged():
        return f"add the line in /usr/share/slurm-slingshot/plugstack.conf, from {_PLUGIN_PACKAGE}"
    return "add the line that `slingshot-admin install --prefix DIR` prints"


def how_to_get_plugin(path: Path) -> str:
    """What puts a plugin of this version, built for the installed Slurm, at `path`."""
    prefix = path.parent.parent.parent
    if path.parent == prefix / "lib/slurm-slingshot":
        if (prefix / "share/slurm-slingshot/.installed.json").exists():
            return f"run `slingshot-admin install --prefix {prefix}` again"
        if path.parent == PACKAGED:
            return f"install {_PLUGIN_PACKAGE} of this version, built for the installed Slurm"
    if _is_packaged() and not path.exists():
        return f"install {_PLUGIN_PACKAGE}, and name {PACKAGED / path.name} in plugstack.conf"
    return f"run `slingshot-admin build-plugin {path.parent}`"


def _is_packaged() -> bool:
    return _OUR_LIBRARY.is_relative_to(PACKAGED)
