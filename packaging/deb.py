"""Packs a staged package as a .deb."""

import hashlib
import os
import shutil
import textwrap
from pathlib import Path

from contents import (
    PYTHON,
    REFUSE_IF_NEEDED,
    RELOAD_UNITS,
    RESTART_IF_RUNNING,
    STOP_SERVICE,
    Package,
    run,
)

TOOLS = {"dpkg-deb": "dpkg", "dpkg-shlibdeps": "dpkg-dev"}

# What every package of Slurm depends on, in Debian's packaging and in SchedMD's.
_SLURM_PACKAGES = "slurm-wlm-basic-plugins", "slurm-smd"
_DAEMON_SCRIPTS = {
    # deb-systemd-invoke obeys a site's policy-rc.d.
    "postinst": f"{RELOAD_UNITS}\n{RESTART_IF_RUNNING.format(systemctl='deb-systemd-invoke')}",
    "prerm": f'[ "$1" = remove ] || exit 0\n{STOP_SERVICE}',
    "postrm": RELOAD_UNITS,
}


def pack(package: Package, revision: int, work: Path) -> Path:
    root = shutil.copytree(package.root, work / "root")
    documents = root / "usr/share/doc" / package.name
    (documents / "LICENSE").rename(documents / "copyright")
    files = sorted(path for path in root.rglob("*") if path.is_file())
    architecture = (
        package.cross.deb if package.cross else run("dpkg", "--print-architecture").strip()
    )
    fields = {
        "Package": package.name,
        "Version": f"{package.full_version}-{revision}",
        "Architecture": architecture,
        "Maintainer": "slurm-slingshot <root@localhost>",
        "Section": "admin",
        "Priority": "optional",
        "Installed-Size": sum(path.stat().st_size for path in files) // 1024 + 1,
        "Depends": _libraries(package, work) + (f", {PYTHON}" if package.has_daemon else ""),
        **({"Recommends": "ca-certificates, libmunge2"} if package.has_daemon else {}),
        **({"Breaks": _other_slurms(package)} if package.slurm_release else {}),
        # Like libmunge, it is loaded at first use. Only auth=slurm needs it.
        "Suggests": "libsodium26 | libsodium23",
        "Description": f"{package.summary}\n{textwrap.indent(package.description, ' ')}",
    }
    control = root / "DEBIAN"
    control.mkdir()
    (control / "control").write_text("".join(f"{key}: {value}\n" for key, value in fields.items()))
    (control / "md5sums").write_text("".join(_checksum_line(path, root) for path in files))
    guard = REFUSE_IF_NEEDED.format(slurm_conf=package.slurm_conf)
    plugin_scripts = {"prerm": f'[ "$1" = remove ] || exit 0\n{guard}'}
    for name, script in (_DAEMON_SCRIPTS if package.has_daemon else plugin_scripts).items():
        (control / name).write_text(f"#!/bin/sh\nset -e\n{script}\n")
        (control / name).chmod(0o755)
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, work)
    return next(work.glob("*.deb"))


def _other_slurms(package: Package) -> str:
    """These are ruled out. A dependency would shut out a Slurm that was built from source."""
    first, beyond = package.slurm_bounds
    return ", ".join(f"{name} (<< {first}), {name} (>= {beyond})" for name in _SLURM_PACKAGES)


def _libraries(package: Package, work: Path) -> str:
    # dpkg-shlibdeps runs only in a folder that looks like a source package.
    (work / "debian").mkdir()
    (work / "debian/control").write_text(f"Source: {package.name}\n")
    options, env = ["-O"], dict(os.environ)
    if cross := package.cross:
        env["DEB_HOST_ARCH"] = cross.deb
        # That folder is where Debian's cross compilers have their C library.
        options.append(f"-l/usr/{cross.rpm}-linux-gnu/lib")
    answer = run("dpkg-shlibdeps", *options, *package.binaries, cwd=work, env=env)
    return answer.strip().removeprefix("shlibs:Depends=")


def _checksum_line(path: Path, root: Path) -> str:
    digest = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    return f"{digest}  {path.relative_to(root)}\n"
