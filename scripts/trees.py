"""Debian trees, made by debootstrap and kept for reuse, in which other Slurm releases run."""

import ast
import contextlib
import fcntl
import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]

_NETWORK_SETTING = re.compile(
    r"PIP_\w+|SSL_CERT_(FILE|DIR)|(CURL|REQUESTS)_CA_BUNDLE|(?i:(https?|all|no)_proxy)"
)
_APT_SETTINGS = ["http", "https", "Check-Date", "Check-Valid-Until"]


class Tree:
    def __init__(self, cache: Path, suite: str) -> None:
        self.suite = suite
        self.root = cache / suite
        self.env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            **{name: os.environ[name] for name in ("CI", "TERM") if name in os.environ},
            **_network_settings(),
        }

    def command(self, folder: Path, *argv: str) -> list[str]:
        """The command line that runs `argv` in `folder`, which lies in the tree."""
        inside = Path("/", folder.relative_to(self.root))
        return [str(CHECKOUT / "scripts/enter-tree"), str(self.root), "env", f"-C{inside}", *argv]

    @contextlib.contextmanager
    def workspace(self, packages: str = "slurm-tests") -> Iterator[Path]:
        """A copy of the checkout with its .venv, which no other run uses meanwhile."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            with self.root.with_suffix(".lock").open("w") as lock:
                if not _try_lock(lock.fileno()):
                    print(f"Waiting for another run to prepare {self.root}", file=sys.stderr)
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.root.exists():
                    self.bootstrap()
                self.share_network_files()
                copy = self._claim_folder(held)
                _copy_checkout(copy)
                self._run(copy, "scripts/install-packages", packages)
            self._run(copy, "make", "venv")
            yield copy

    def _run(self, folder: Path, *argv: str) -> None:
        subprocess.run(self.command(folder, *argv), env=self.env, check=True)

    def bootstrap(self) -> None:
        # Only a finished tree gets the real name.
        partial = self.root.with_suffix(".partial")
        if partial.exists():
            shutil.rmtree(partial)
        print(f"Making a Debian {self.suite} tree in {self.root}", file=sys.stderr)
        debootstrap = ["debootstrap", "--variant=minbase", self.suite, str(partial), *mirror()]
        # The caller's standard output may be its result.
        unshare = "unshare", "--mount", "--propagation=private"
        subprocess.run([*unshare, *debootstrap], stdout=sys.stderr, check=True)
        partial.rename(self.root)

    def share_network_files(self) -> None:
        files = {
            # Without its own name in here, Slurm stalls for ten seconds at every cancel.
            "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n{_read('/etc/hosts')}",
            "resolv.conf": _read("/etc/resolv.conf"),
            "apt/apt.conf.d/90host": _output(
                "apt-config", "dump", "--no-empty", *(f"Acquire::{key}" for key in _APT_SETTINGS)
            ),
        }
        for name, text in files.items():
            # Another run may be reading the old file.
            draft = self.root / "etc/draft"
            draft.write_text(text)
            draft.replace(self.root / "etc" / name)

    def _claim_folder(self, held: contextlib.ExitStack) -> Path:
        for number in itertools.count(1):
            folder = self.root / "srv" / f"checkout{number}"
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            if _try_lock(descriptor):
                break
        return folder


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _copy_checkout(copy: Path) -> None:
    """Rewrites only the files that differ, so that make rebuilds only what it must."""
    git = ["git", "-C", str(copy), "-c", "user.name=copy", "-c", "user.email=copy@localhost"]
    _output(*git, "init", "--quiet", "--initial-branch=main")
    wanted = _files(CHECKOUT)
    for name in _files(copy):
        if name not in wanted or _content(copy / name) != _content(CHECKOUT / name):
            (copy / name).unlink()
    for name in wanted:
        if not os.path.lexists(copy / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    # Some tests install from the checkout's git URL.
    _output(*git, "add", "--all")
    _output(*git, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--no-verify", "-mCopy")
    # Others build the released commit, so they need the checkout's history.
    history = "--no-tags", "--update-shallow", str(CHECKOUT), "+HEAD:refs/checkout/head"
    _output(*git, "fetch", "--quiet", *history)


def _files(checkout: Path) -> set[str]:
    listing = _output("git", "-C", str(checkout), "ls-files", "-zco", "--exclude-standard")
    return {name for name in listing.split("\0") if name and os.path.lexists(checkout / name)}


def _content(path: Path) -> object:
    return path.readlink() if path.is_symlink() else (path.stat().st_mode, path.read_bytes())


def mirror() -> list[str]:
    """The Debian mirror that this machine uses, or nothing for debootstrap's default."""
    sources = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    return [url for url in sources.split() if url.startswith("http")][:1]


def _network_settings() -> dict[str, str]:
    """This machine's pip, proxy and CA settings, as variables that hold inside a tree."""
    settings = {}
    if Path(bundle := "/etc/ssl/certs/ca-certificates.crt").exists():
        settings["SSL_CERT_FILE"] = bundle
    listing = _output(sys.executable, "-m", "pip", "config", "list")
    for section in ("global", "install"):
        for key, value in re.findall(rf"^{section}\.([\w-]+)=(.*)$", listing, re.MULTILINE):
            settings[f"PIP_{key.upper().replace('-', '_')}"] = ast.literal_eval(value)
    settings |= {k: v for k, v in os.environ.items() if _NETWORK_SETTING.fullmatch(k)}
    for name in ("PIP_CONFIG_FILE", "PIP_CACHE_DIR"):
        settings.pop(name, None)
    local_path = re.compile(r"(?<!\S)(file://)?(/\S*)")
    return {
        name: local_path.sub(lambda m: f"{m[1] or ''}/host{os.path.realpath(m[2])}", value)
        for name, value in settings.items()
    }


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""


def _output(*argv: str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout
