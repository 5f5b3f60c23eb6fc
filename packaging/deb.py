"""Packs a staged package as a .deb."""

import hashlib
import shutil
import textwrap
from pathlib import Path

from contents import PYTHON, RELOAD_UNITS, STOP_SERVICE, Package, run

TOOLS = {"dpkg-deb": "dpkg", "dpkg-shlibdeps": "dpkg-dev"}

_DAEMON_SCRIPTS = {
    "postinst": RELOAD_UNITS,
    "prerm": f'[ "$1" = remove ] || exit 0\n{STOP_SERVICE}',
    "postrm": RELOAD_UNITS,
}


def pack(package: Package, work: Path) -> Path:
    root = shutil.copytree(package.root, work / "root")
    documents = root / "usr/share/doc" / package.name
    (documents / "LICENSE").rename(documents / "copyright")
    files = sorted(path for path in root.rglob("*") if path.is_file())
    slurm = f"+slurm{package.slurm_release}" if package.slurm_release else ""
    # Slurm is no dependency: sites install it under several names, or from source.
    fields = {
        "Package": package.name,
        "Version": f"{package.version}-1{slurm}",
        "Architecture": run("dpkg", "--print-architecture").strip(),
        "Maintainer": "slurm-slingshot <root@localhost>",
        "Section": "admin",
        "Priority": "optional",
        "Installed-Size": sum(path.stat().st_size for path in files) // 1024 + 1,
        "Depends": _libraries(package, work) + (f", {PYTHON}" if package.has_daemon else ""),
        **({"Recommends": "ca-certificates"} if package.has_daemon else {}),
        "Description": f"{package.summary}\n{textwrap.indent(package.description, ' ')}",
    }
    control = root / "DEBIAN"
    control.mkdir()
    (control / "control").write_text("".join(f"{key}: {value}\n" for key, value in fields.items()))
    (control / "md5sums").write_text("".join(_checksum_line(path, root) for path in files))
    for name, script in _DAEMON_SCRIPTS.items() if package.has_daemon else ():
        (control / name).write_text(f"#!/bin/sh\nset -e\n{script}\n")
        (control / name).chmod(0o755)
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, work)
    return next(work.glob("*.deb"))


def _libraries(package: Package, work: Path) -> str:
    # dpkg-shlibdeps runs only in a folder that looks like a source package.
    (work / "debian").mkdir()
    (work / "debian/control").write_text(f"Source: {package.name}\n")
    answer = run("dpkg-shlibdeps", "-O", *package.binaries, cwd=work)
    return answer.strip().removeprefix("shlibs:Depends=")


def _checksum_line(path: Path, root: Path) -> str:
    digest = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    return f"{digest}  {path.relative_to(root)}\n"
