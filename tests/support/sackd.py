"""Slurm's sackd with a key and a /run of its own, for a cluster on auth/slurm. It needs root."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slingshot.errors import SlingshotError, on_os_error
from slingshot.model import Auth
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.processes import Daemons, account, as_user, find_program

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2
_SLURM_USER = "slurm"


class Sackd(Munged):
    """Stands in for `Munged`. Give it another's `key` to make a second host of the same cluster.

    Programs reach it through SLURM_SACK_SOCKET, or at Slurm's usual path inside `on_this_host`.
    """

    SOCKET = "run/slurm/sack.socket"

    def __init__(self, directory: Path, key: bytes | None = None, *, auth_info: str = "") -> None:
        super().__init__(directory)
        self.key = key or os.urandom(64)
        self.settings = {"auth": Auth.SLURM}  # for slingshot.conf and plugstack.conf alike
        # disable_sack keeps slurmctld and each slurmd from taking over sackd's socket.
        options = ",".join(filter(None, ["cred_expire=40", "disable_sack", auth_info]))
        self.slurm_lines = ["AuthType=auth/slurm", "CredType=cred/slurm", f"AuthInfo={options}"]

    def _launch(self) -> Daemons:
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        for folder in self.directory, self.directory / "run", self.socket.parent:
            folder.chmod(0o755)
        os.chown(self.socket.parent, account(_SLURM_USER).pw_uid, -1)
        self.write_key(self.directory)
        conf = self.directory / "slurm.conf"
        lines = "ClusterName=sackd", "SlurmctldHost=localhost", f"SlurmUser={_SLURM_USER}"
        conf.write_text("".join(f"{line}\n" for line in (*lines, *self.slurm_lines)))
        conf.chmod(0o644)
        # sackd listens only under /run.
        own_run = "unshare", "--mount", "sh", "-c", 'mount -n --bind "$0/run" /run && exec "$@"'
        sackd = as_user(_SLURM_USER, [find_program("sackd"), "-D", "-f", str(conf)])
        command = [*own_run, str(self.directory), *sackd]
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(conf)}
        return Daemons([command], self.directory / "sackd.log", env=env, grace=0)

    def write_key(self, folder: Path) -> None:
        """Slurm's daemons look for it beside their slurm.conf."""
        key = folder / "slurm.key"
        key.touch(mode=0o600)
        key.write_bytes(self.key)
        os.chown(key, account(_SLURM_USER).pw_uid, -1)

    def serves_this_host(self) -> bool:
        return os.path.samefile("/run", self.directory / "run")

    @contextmanager
    def on_this_host(self) -> Iterator[None]:
        """Makes its folder the /run of the calling thread, and of what that starts meanwhile."""
        with private_mount(self.directory / "run", Path("/run")):
            yield


@contextmanager
def private_mount(source: Path, target: Path) -> Iterator[None]:
    """Shows `source` at `target`, in a mount namespace that the calling thread then keeps."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        with on_os_error(SlingshotError, f"cannot make a private {target}", "run as root"):
            if result:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    check(libc.unshare(_CLONE_NEWNS))
    # Without this, the next mount could spread to the machine's own namespace.
    check(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
    check(libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(_MS_BIND), None))
    try:
        yield
    finally:
        check(libc.umount2(bytes(target), _MNT_DETACH))
