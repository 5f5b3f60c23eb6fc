"""A throw-away Debian tree that dnf or zypper manages as if it were RHEL or SLES.

The programs in it are Debian's. Empty RPMs stand for them, and for Slurm, in rpm's database.
"""

import shutil
import subprocess
import sys

from scripts.trees import CHECKOUT
from slingshot.slurm.versions import installed_slurm_release
from tests.support.installed import run
from tests.support.site import write_script

DAEMON, PLUGIN = "slurm-slingshot", "slurm-slingshot-plugin"
SLURM = installed_slurm_release()
NEXT_SLURM = f"{int(SLURM[:2]) + 1}.02"
PYTHON = f"python3.{sys.version_info.minor}"
SLES_PYTHON = PYTHON.replace(".", "")

_SYSTEMCTL = """#!/bin/sh
echo "$*" >>/run/systemctl.log
[ "$2" != is-active ] || [ -e /run/active ]
"""
_MANAGERS = {"dnf": ("dnf", "--assumeyes"), "zypper": ("zypper", "--non-interactive")}
# Both read this form, each from a folder of its own.
_REPOSITORY = "[site]\nname=site\nbaseurl=file:///srv/site\nenabled=1\ngpgcheck=0\n"


def empty_rpm(folder, name, version, *tags):
    spec = folder / f"{name}.spec"
    head = f"Name: {name}", f"Version: {version}", "Release: 1", "Summary: -", "License: none"
    spec.write_text("\n".join([*head, "BuildArch: noarch", *tags, "%description", "%files\n"]))
    run("rpmbuild", "-bb", f"--define=_topdir {folder}", spec)
    return folder / f"RPMS/noarch/{name}-{version}-1.noarch.rpm"


def prepare(tree):
    tree.apt("install", "dnf", "zypper", "rpm", PYTHON, "libcurl4")
    write_script(tree.root / "usr/bin/systemctl", _SYSTEMCTL)
    for folder in "run/systemd/system", "srv/site", "etc/slurm", "etc/rpm":
        (tree.root / folder).mkdir(parents=True, exist_ok=True)
    # Debian's rpm keeps its database in the user's home.
    (tree.root / "etc/rpm/macros").write_text("%_dbpath /var/lib/rpm\n")
    (tree.root / "etc/dnf/vars").mkdir(exist_ok=True)
    (tree.root / "etc/dnf/vars/releasever").write_text("1\n")
    for folder in "etc/yum.repos.d", "etc/zypp/repos.d":
        (tree.root / folder).mkdir(exist_ok=True)
        (tree.root / folder / "site.repo").write_text(_REPOSITORY)


class Host:
    def __init__(self, template, root, manager):
        self.root, self.manager, self.env = root, manager, template.env
        # Links save copying /usr, whose files rpm replaces and never rewrites.
        root.mkdir()
        for entry in template.root.iterdir():
            run("cp", "-al" if entry.name == "usr" else "-a", entry, root)

    def run(self, *argv, succeeds=True):
        """It has no network, and does not see any slurmctld that runs on this machine."""
        apart = "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
        command = *apart, CHECKOUT / "scripts/enter-tree", self.root, *argv
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(command, env=self.env, text=True, **streams)
        assert (result.returncode == 0) == succeeds, f"{argv}:\n{result.stdout}"
        return result.stdout

    def manage(self, *arguments, succeeds=True):
        return self.run(*_MANAGERS[self.manager], *arguments, succeeds=succeeds)

    def offer(self, *rpms):
        """Adds to the site's repository."""
        for rpm in rpms:
            shutil.copy(rpm, self.root / "srv/site")
        run("createrepo_c", self.root / "srv/site")
        self.manage("clean", "all" if self.manager == "dnf" else "--all")

    def installed(self):
        listing = self.run("rpm", "--query", "--all", "--queryformat=%{NAME} %{EVR}\n")
        packages = [line.split() for line in listing.splitlines()]
        assert len(dict(packages)) == len(packages), f"two versions of one package:\n{listing}"
        return dict(packages)

    def systemctl_calls(self):
        """Those since the last look."""
        log = self.root / "run/systemctl.log"
        calls = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return calls
