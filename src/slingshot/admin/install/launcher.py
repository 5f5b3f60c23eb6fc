"""Builds the `slingshot-admin` that no user's environment can break: see csrc/launcher."""

import os
import subprocess
import sys
from pathlib import Path

from slingshot.admin.install.build import compile_program

_CODE = (
    "import sys; del sys.argv[0]; {root!a} in sys.path or sys.path.insert(0, {root!a}); "
    "import slingshot.environment as e; e.restore_after_launcher(); "
    "from slingshot.cli.main import main; sys.exit(main())"
)


def compile_launcher(python: str, flags: str, root: str, library_path: str = "") -> bytes:
    """`root` is the folder that holds the package `slingshot`."""
    code = _CODE.format(root=root)
    strings = {"PYTHON": python, "FLAGS": flags, "CODE": code, "LIBRARY_PATH": library_path}
    return compile_program("launcher", *(f"-D{k}={_c_string(v)}" for k, v in strings.items()))


def launcher_for_this_python() -> bytes:
    flags = "-ISB" if sys.flags.no_site else "-I"
    root = str(Path(__file__).absolute().parents[3])
    return compile_launcher(sys.executable, flags, root, _needed_library_path(flags, root))


def _needed_library_path(flags: str, root: str) -> str:
    """A Python or libcurl from an environment module may be found only through LD_LIBRARY_PATH."""
    folders = [f for f in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(f)]
    if not folders:
        return ""
    code = f"import sys; sys.path.append({root!a}); import slingshot._native"
    without = subprocess.run([sys.executable, flags, "-c", code], env={}, capture_output=True)
    return ":".join(folders) if without.returncode else ""


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
