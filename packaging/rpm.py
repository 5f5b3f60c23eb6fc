"""Packs a staged package as an RPM."""

import shlex
from pathlib import Path

from contents import BUNDLE, LIB, PYTHON, RELOAD_UNITS, SHARE, STOP_SERVICE, UNIT, Package, run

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
Version: {package.version}
Release: 1{slurm}%{{?dist}}
Summary: {package.summary}
License: GPL-2.0-or-later
AutoProv: no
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
%doc /usr/share/doc/{package.name}
"""
_DAEMON_PART = f"""\
/usr/bin/slingshot-admin
/usr/lib/systemd/system/{UNIT}
/usr/share/man/man8/slingshot-admin.8.gz

%post
{RELOAD_UNITS}

%preun
[ "$1" = 0 ] || exit 0
{STOP_SERVICE}

%postun
{RELOAD_UNITS}
"""


def pack(package: Package, work: Path) -> Path:
    bundled = sorted(package.root.glob(f"{BUNDLE}/*"))
    spec = _SPEC.format(
        package=package,
        slurm=f".slurm{package.slurm_release}" if package.slurm_release else "",
        requires=f"Requires: /usr/bin/{PYTHON}" if package.has_daemon else "",
        root=shlex.quote(str(package.root)),
        bundle=BUNDLE,
        libraries="|".join(path.name for path in bundled if path.name != "slingshot") or "none",
        lib=LIB,
        share=SHARE,
    )
    (work / "package.spec").write_text(spec + (_DAEMON_PART if package.has_daemon else ""))
    folders = f"--define=_topdir {work}", f"--define=_tmppath {work}"
    run("rpmbuild", "-bb", *folders, work / "package.spec")
    return next(work.glob("RPMS/*/*.rpm"))
