"""A minimal Debian tree, for the tests that install packages."""

import fcntl
import platform
import sys

from scripts.trees import Tree
from tests.support.installed import CHECKOUT, run, run_online
from tests.support.packages import CACHE
from tests.support.site import write_script

SUITE = platform.freedesktop_os_release()["VERSION_CODENAME"]
_KEPT = CACHE / "clean"


class CleanTree(Tree):
    """A copy of a minimal tree of this machine's release, in which nothing was ever installed."""

    def __init__(self, folder):
        super().__init__(folder, SUITE)
        _KEPT.mkdir(parents=True, exist_ok=True)
        with (_KEPT / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (_KEPT / SUITE).exists():
                make = f"import trees as t; t.Tree(t.Path({str(_KEPT)!r}), {SUITE!r}).bootstrap()"
                run_online(sys.executable, "-c", make, cwd=CHECKOUT / "scripts", umask=0o022)
        run("cp", "-a", _KEPT / SUITE, self.root)
        self.share_network_files()
        write_script(self.root / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")
        self.enter = self.command(self.root)
        self.env["DEBIAN_FRONTEND"] = "noninteractive"
        self.apt("update")

    def run(self, *argv):
        return run(*self.enter, *argv, env=self.env)

    def apt(self, *arguments):
        apt = "apt-get", "-y", "--no-install-recommends", "-oDPkg::Options::=--force-unsafe-io"
        run_online(*self.enter, *apt, *arguments, env=self.env)

    def install(self, deb):
        """Only the system's packages come from the network."""
        self.apt("satisfy", run("dpkg-deb", "--field", deb, "Depends").strip())
        self.run("dpkg", "--force-unsafe-io", "--install", f"/host{deb}")

    def show(self, folder):
        """Gives a folder of this machine the same path inside."""
        link = self.root / folder.relative_to("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"/host{folder}")
