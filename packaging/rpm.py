"""Packs a staged package as an RPM."""

import shlex
from pathlib import Path

from contents import (
    BUNDLE,
    LIB,
    PYTHON,
    REFUSE_IF_NEEDED,
    RELOAD_UNITS,
    RESTART_IF_RUNNING,
    SHARE,
    STOP_SERVICE,
    Package,
    run,
)

TOOLS = {"rpmbuild": "rpm-build (on Debian, rpm)"}

_SPEC = """\
# The files are final: nothing is to strip them, compile them again or split off their symbols.
%global __os_install_post %{{nil}}
%global debug_package %{{nil}}
%global _build_id_links none
# Only our own binaries say what the system must have. The bundled libraries bring their own.
%global __requires_exclude_from ^/{bundle}/({libraries})(/|$)
%global __requires_exclude ^python

Name: {package.name}
Version: {package.full_version}
Release: {revision}%{{?dist}}
Summary: {package.summary}
License: GPL-2.0-or-later
AutoProv: no
# Loaded at first use, and only with auth=slurm.
Suggests: libsodium
{requires}

%description
{package.description}

%install
mkdir -p %{{buildroot}}
cp -a {root}/. %{{buildroot}}

%files
%defattr(-,root,root,-)
/{lib}
/{share}
/usr/share/man/man*/*
%doc /usr/share/doc/{package.name}
"""
_SLES_PYTHON = PYTHON.replace(".", "")
_DAEMON_NEEDS = f"""\
Requires: /usr/bin/{PYTHON}
# On SLES that file is in the base package, which lacks sqlite3.
Requires: ({_SLES_PYTHON} if {_SLES_PYTHON}-base)
# The library of MUNGE, by its names on RHEL and SLES, which a cluster on auth/slurm does without.
Recommends: munge-libs, libmunge2"""
# What every package of Slurm depends on, in SchedMD's packaging and in OpenHPC's.
_SLURM_PACKAGES = "slurm", "slurm-ohpc"
_DAEMON_PART = f"""\
/usr/bin/slingshot-admin
/usr/lib/systemd/system/slurm-slingshot.*
/usr/share/bash-completion/completions/slingshot-admin
/usr/share/zsh/*/_slingshot-admin

%post
{RELOAD_UNITS}

%preun
[ "$1" = 0 ] || exit 0
{STOP_SERVICE}

%postun
{RELOAD_UNITS}

%posttrans
{RESTART_IF_RUNNING.format(systemctl="systemctl")}
"""


def pack(package: Package, revision: int, work: Path) -> Path:
    bundled = sorted(package.root.glob(f"{BUNDLE}/*"))
    spec = _SPEC.format(
        package=package,
        revision=revision,
        requires=_DAEMON_NEEDS if package.has_daemon else _other_slurms(package),
        root=shlex.quote(str(package.root)),
        bundle=BUNDLE,
        libraries="|".join(path.name for path in bundled if path.name != "slingshot") or "none",
        lib=LIB,
        share=SHARE,
    )
    guard = REFUSE_IF_NEEDED.format(slurm_conf=package.slurm_conf)
    plugin_part = f'\n%preun\n[ "$1" = 0 ] || exit 0\n{guard}\n'
    (work / "package.spec").write_text(spec + (_DAEMON_PART if package.has_daemon else plugin_part))
    folders = f"--define=_topdir {work}", f"--define=_tmppath {work}"
    target = [f"--target={package.cross.rpm}"] if package.cross else []
    run("rpmbuild", "-bb", *target, *folders, work / "package.spec")
    return next(work.glob("RPMS/*/*.rpm"))


def _other_slurms(package: Package) -> str:
    """These are ruled out. A dependency would shut out a Slurm that was built from source."""
    first, beyond = package.slurm_bounds
    return "\n".join(f"Conflicts: {name} < {first}, {name} >= {beyond}" for name in _SLURM_PACKAGES)
