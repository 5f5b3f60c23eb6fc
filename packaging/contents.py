"""What the two packages hold, whatever their format."""

import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PYTHON = f"python{sysconfig.get_python_version()}"
LIB = "usr/lib/slurm-slingshot"
SHARE = "usr/share/slurm-slingshot"
BUNDLE = f"{LIB}/python"
UNIT = "slurm-slingshot.service"

# Neither enables nor starts the service. Both do nothing on a host without systemd.
RELOAD_UNITS = "if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi"
STOP_SERVICE = f"if [ -d /run/systemd/system ]; then systemctl disable --now {UNIT} || true; fi"

_WHEEL_INPUTS = [
    "pyproject.toml",
    "setup.py",
    "MANIFEST.in",
    "README.md",
    "LICENSE",
    "src",
    "csrc",
    "slurm-conf",
]
_PLUGIN_SAMPLES = {"plugstack.conf", "slingshot-epilog", "job_submit.lua"}

_LAUNCHER = f"""\
#!/usr/bin/{PYTHON} -ISB
# The flags keep the system's and the user's Python libraries out of the way of the bundled ones.
import sys

sys.path.insert(0, "/{BUNDLE}")
from slingshot.cli.main import main

sys.exit(main())
"""


class PackagingError(Exception):
    """The message says what failed and the remedy."""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    summary: str
    description: str
    root: Path
    binaries: list[Path]  # ours, whose shared libraries the system must provide
    slurm_release: str | None = None

    @property
    def has_daemon(self) -> bool:
        return (self.root / BUNDLE).exists()


def run(*argv: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in argv]
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise PackagingError(f"{shlex.join(words)} failed:\n{result.stderr or result.stdout}")
    return result.stdout


def stage(work: Path, slurm_prefix: Path | None) -> list[Package]:
    """Lays out each package's files in a folder under `work`."""
    if sys.version_info < (3, 11):  # noqa: UP036 - the system's default is older on RHEL and SLES
        raise PackagingError(f"this is {PYTHON}; run it with Python 3.11 or later")
    daemon, plugin = work / "daemon", work / "plugin"
    bundle = daemon / BUNDLE
    print("Building slingshot-admin and fetching its libraries", file=sys.stderr)
    _bundle(work / "source", bundle)
    print("Compiling the plugin", file=sys.stderr)
    version, release = _compile_plugin(bundle, plugin / LIB, slurm_prefix)

    for sample in (CHECKOUT / "slurm-conf").iterdir():
        root = plugin if sample.name in _PLUGIN_SAMPLES else daemon
        _copy(sample, root / ("usr/lib/systemd/system" if sample.name == UNIT else SHARE))
    _copy(CHECKOUT / "docs/slingshot-admin.8", daemon / "usr/share/man/man8")
    run("gzip", "-9n", daemon / "usr/share/man/man8/slingshot-admin.8")
    for page in CHECKOUT.glob("docs/*.md"):
        _copy(page, daemon / "usr/share/doc/slurm-slingshot")
    _copy(CHECKOUT / "LICENSE", daemon / "usr/share/doc/slurm-slingshot")
    _copy(CHECKOUT / "LICENSE", plugin / "usr/share/doc/slurm-slingshot-plugin")
    launcher = daemon / "usr/bin/slingshot-admin"
    launcher.parent.mkdir()
    launcher.write_text(_LAUNCHER)
    launcher.chmod(0o755)
    return [
        Package(
            "slurm-slingshot",
            version,
            "Slingshot hardware collectives for Slurm: daemon and commands",
            "slingshot-admin reserves multicast addresses at the fabric manager for Slurm's\n"
            "jobs, and frees them again. Its Python libraries are bundled, each with its\n"
            f"licence, in /{BUNDLE}.",
            daemon,
            list(bundle.glob("slingshot/_native*.so")),
        ),
        Package(
            "slurm-slingshot-plugin",
            version,
            f"Slingshot hardware collectives for Slurm {release}: SPANK plugin",
            "The plugin for login and compute nodes, and slingshot-notify for the controller.\n"
            f"Only Slurm {release} can load it. It does nothing until plugstack.conf lists it.",
            plugin,
            [plugin / LIB / "spank_slingshot.so", plugin / LIB / "slingshot-notify"],
            release,
        ),
    ]


def _bundle(source: Path, bundle: Path) -> None:
    # From a copy, because pip builds in place, and would pick up what an earlier build left.
    source.mkdir()
    leftovers = shutil.ignore_patterns("*.so", "*.o", "*.egg-info", "__pycache__")
    for name in _WHEEL_INPUTS:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, source / name, ignore=leftovers)
        else:
            _copy(CHECKOUT / name, source)
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", bundle, source)
    # These name the folders of this build.
    shutil.rmtree(bundle / "bin")
    for origin in bundle.glob("*.dist-info/direct_url.json"):
        origin.unlink()
    for path in bundle.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    # By hash, since package managers may change the files' times.
    options = "-q", "--invalidation-mode=checked-hash", "-d", f"/{BUNDLE}"
    run(sys.executable, "-m", "compileall", *options, bundle)


def _compile_plugin(bundle: Path, folder: Path, slurm_prefix: Path | None) -> tuple[str, str]:
    """Uses the bundle, which also proves that it runs. Returns our version and Slurm's release."""
    python = sys.executable, "-ESB"
    options = [f"--slurm-prefix={slurm_prefix.absolute()}"] if slurm_prefix else []
    run(*python, "-m", "slingshot", "build-plugin", folder, *options, cwd=bundle)
    ask = (
        "import pathlib, sys, slingshot._native, slingshot.install.build as build\n"
        "print(slingshot.__version__, build.built_for(pathlib.Path(sys.argv[1], build.PLUGIN)))"
    )
    version, release = run(*python, "-c", ask, folder, cwd=bundle).split()
    return version, release


def _copy(file: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    content = file.read_bytes()
    (folder / file.name).write_bytes(content)
    (folder / file.name).chmod(0o755 if content.startswith(b"#!") else 0o644)
