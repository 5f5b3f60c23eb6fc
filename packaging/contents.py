"""What the two packages hold, whatever their format."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import inventory
from documents import add_manual, add_security_page

CHECKOUT = Path(__file__).resolve().parents[1]
PYTHON = f"python{sysconfig.get_python_version()}"
LIB = "usr/lib/slurm-slingshot"
SHARE = "usr/share/slurm-slingshot"
BUNDLE = f"{LIB}/python"
UNIT = "slurm-slingshot.service"
SOCKET = "slurm-slingshot.socket"

# None of these enables the service, or starts one that is stopped.
_WITH_SYSTEMD = "if [ -d /run/systemd/system ]; then\n    {}\nfi"
RELOAD_UNITS = _WITH_SYSTEMD.format("systemctl daemon-reload || true")
STOP_SERVICE = _WITH_SYSTEMD.format(f"systemctl disable --now {SOCKET} {UNIT} || true")
# After an upgrade, a running daemon would import a mix of old and new modules.
RESTART_IF_RUNNING = f"""\
if [ -d /run/systemd/system ] && systemctl --quiet is-active {UNIT}; then
    if /usr/bin/slingshot-admin config check >/dev/null; then
        {{systemctl}} try-restart {UNIT} || true
    else
        echo "The old daemon still runs. Mend what 'slingshot-admin config check' finds," >&2
        echo "then run 'systemctl try-restart slurm-slingshot'." >&2
    fi
fi"""
# For the plugin's package. Slurm passes over a missing optional plugin, but not over these two.
REFUSE_IF_NEEDED = f"""\
command -v slurmctld >/dev/null || grep -qsx slurmctld /proc/[0-9]*/comm || exit 0
folder=$(dirname "${{{{SLURM_CONF:-{{slurm_conf}}}}}}")
users=$(
    grep -Rsil --include='*.conf' '^[^#]*EpilogSlurmctld[ ="]*/{LIB}/' "$folder" || true
    grep -sl '^[^-]*/{SHARE}/job_submit.lua' "$folder/job_submit.lua" || true
    find "$folder/" -maxdepth 1 -lname '*/{SHARE}/job_submit.lua' 2>/dev/null || true
)
[ -n "$users" ] || exit 0
echo "slurmctld may not start without this package, so it stays. First take its files out of:" >&2
echo "$users" >&2
exit 1"""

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
_NATIVE = "slingshot/_native*.so"
_PLUGIN = "spank_slingshot.so"
_PLUGIN_SAMPLES = {"plugstack.conf", "slingshot-epilog", "job_submit.lua"}
# Not the command build-plugin, which imports the native module. It prints what `Package` needs.
_BUILD_PLUGIN = f"""\
import pathlib, sys, slingshot.admin.install.build, slingshot.slurm.versions
folders = [pathlib.Path(word) for word in sys.argv[1:]]
try:
    slingshot.admin.install.build.build_plugin(*folders)
except slingshot.SlingshotError as error:
    sys.exit(str(error))
print(slingshot.__version__, slingshot.slurm.versions.built_for(folders[0] / "{_PLUGIN}"))
print(slingshot.slurm.versions.slurm_conf_of((folders[0] / "slingshot-notify").read_bytes()))
"""


class PackagingError(Exception):
    """The message says what failed and the remedy."""


class Architecture(NamedTuple):
    rpm: str
    deb: str


# By an ELF header's word size, byte order and machine.
_ARCHITECTURES = {
    (2, 1, 62): Architecture("x86_64", "amd64"),
    (2, 1, 183): Architecture("aarch64", "arm64"),
}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    summary: str
    description: str
    root: Path
    binaries: list[Path]  # ours, whose shared libraries the system must provide
    slurm_release: str | None = None
    slurm_conf: Path | None = None  # where that Slurm was built to look
    cross: Architecture | None = None  # if it is not for this machine's

    @property
    def full_version(self) -> str:
        """Slurm's release precedes the revision, so that a build for a newer one is an upgrade."""
        return f"{self.version}+slurm{self.slurm_release}" if self.slurm_release else self.version

    @property
    def has_daemon(self) -> bool:
        return (self.root / BUNDLE).exists()

    @property
    def slurm_bounds(self) -> tuple[str, str]:
        """The plugin loads in Slurm's versions from the first up to, but not with, the second."""
        major, minor = str(self.slurm_release).split(".")
        # The tilde sorts before a release's candidates too.
        return f"{major}.{minor}~", f"{major}.{int(minor) + 1:02}~"


def run(
    *argv: object, cwd: Path | None = None, env: dict[str, str] | None = None, remedy: str = ""
) -> str:
    words = [str(word) for word in argv]
    result = subprocess.run(words, cwd=cwd, env=env, capture_output=True, errors="replace")
    if result.returncode:
        said = result.stderr or result.stdout
        raise PackagingError(f"{shlex.join(words)} failed:\n{said}{remedy}")
    return result.stdout


def stage_plugin(work: Path, slurm_prefix: Path | None) -> Package:
    """Lays out the package's files under `work`. It fetches nothing and needs no Python library."""
    plugin = work / "plugin"
    print("Compiling the plugin", file=sys.stderr)
    folders = [plugin / LIB, *([slurm_prefix.absolute()] if slurm_prefix else [])]
    version, release, conf = _run_ours(CHECKOUT / "src", "-c", _BUILD_PLUGIN, *folders).split()
    for name in _PLUGIN_SAMPLES:
        _copy(CHECKOUT / "slurm-conf" / name, plugin / SHARE)
    _add_manual_pages(plugin, "slurm-slingshot.7")
    documents = plugin / "usr/share/doc/slurm-slingshot-plugin"
    add_security_page(CHECKOUT, documents)
    _add_notices(documents, inventory.NOTHING)
    return Package(
        "slurm-slingshot-plugin",
        version,
        f"Slingshot hardware collectives for Slurm {release}: SPANK plugin",
        "The plugin for login and compute nodes, and slingshot-notify for the controller.\n"
        f"Only Slurm {release} can load it. It does nothing until plugstack.conf lists it.",
        plugin,
        [plugin / LIB / _PLUGIN, plugin / LIB / "slingshot-notify"],
        release,
        Path(conf),
        _cross_target(plugin / LIB / _PLUGIN),
    )


def stage_daemon(work: Path) -> Package:
    """Lays out the package's files under `work`. It fetches the libraries of requirements.txt."""
    daemon = work / "daemon"
    bundle = daemon / BUNDLE
    launcher = daemon / "usr/bin/slingshot-admin"
    _compile_launcher(launcher)
    if cross := _cross_target(launcher):
        raise PackagingError(
            f"the compiler builds for {cross.rpm}, but the daemon's package cannot be cross-built; "
            "build it on such a machine, and here give ONLY=plugin, or unset CC"
        )
    print("Building slingshot-admin and fetching its libraries", file=sys.stderr)
    _bundle(work / "source", work / "wheels", bundle)
    # This also proves that the bundle runs.
    version = _run_ours(bundle, "-c", "import slingshot._native; print(slingshot.__version__)")

    for sample in (CHECKOUT / "slurm-conf").iterdir():
        if sample.name not in _PLUGIN_SAMPLES:
            is_unit = sample.name in (UNIT, SOCKET)
            _copy(sample, daemon / ("usr/lib/systemd/system" if is_unit else SHARE))
    _add_manual_pages(daemon, "slingshot-admin.8", "slingshot.conf.5")
    _add_completions(bundle, daemon)
    shipped = {CHECKOUT / "slurm-conf" / path.name: path for path in daemon.glob(f"{SHARE}/*")}
    shipped |= {CHECKOUT / "docs" / path.stem: path for path in daemon.glob("usr/share/man/*/*")}
    add_manual(CHECKOUT, daemon / "usr/share/doc/slurm-slingshot", shipped)
    reports = {"pycurl": _run_ours(bundle, "-c", "import pycurl; print(pycurl.version)").strip()}
    listing = inventory.describe(bundle, f"/{BUNDLE}", reports)
    _add_notices(daemon / "usr/share/doc/slurm-slingshot", listing)
    return Package(
        "slurm-slingshot",
        version.strip(),
        "Slingshot hardware collectives for Slurm: daemon and commands",
        "slingshot-admin reserves multicast addresses at the fabric manager for Slurm's\n"
        "jobs, and frees them again. Its Python libraries are bundled, so the system's\n"
        f"updates do not reach them. {inventory.FILE_NAME}, among its documents, lists them.",
        daemon,
        [launcher, *bundle.glob(_NATIVE)],
    )


def _run_ours(folder: Path, *arguments: object) -> str:
    """Runs Python with only its standard library and `folder` to import from."""
    return run(sys.executable, "-ESB", *arguments, cwd=folder)


def _cross_target(binary: Path) -> Architecture | None:
    """Read from what the compiler made, since CFLAGS can change its target as well as CC."""
    headers = binary.read_bytes(), Path(sys.executable).read_bytes()
    built, own = ((h[4], h[5], int.from_bytes(h[18:20], "little")) for h in headers)
    if built == own:
        return None
    if built not in _ARCHITECTURES:
        known = " nor ".join(architecture.rpm for architecture in _ARCHITECTURES.values())
        raise PackagingError(
            f"the compiler builds for another architecture, which is neither {known}; "
            "check CC and CFLAGS, or build on a machine of that architecture"
        )
    return _ARCHITECTURES[built]


def _bundle(source: Path, wheels: Path, bundle: Path) -> None:
    # From a copy, because pip builds in place, and would pick up what an earlier build left.
    source.mkdir()
    leftovers = shutil.ignore_patterns("*.so", "*.o", "*.egg-info", "__pycache__")
    for name in _WHEEL_INPUTS:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, source / name, ignore=leftovers)
        else:
            _copy(CHECKOUT / name, source)
    pip = sys.executable, "-m", "pip"
    remedy = "If a dependency has changed, `make pins` writes packaging/requirements.txt again."
    pins = "--require-hashes", "--requirement", CHECKOUT / "packaging/requirements.txt"
    # Only wheels: to build an sdist, pip would fetch and run tools that have no hashes here.
    run(*pip, "wheel", "--only-binary=:all:", *pins, "--wheel-dir", wheels)
    # From here on pip sees only the checked files, for setuptools too, whatever the site has set.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env["PIP_CONFIG_FILE"] = os.devnull
    install = "install", "--no-index", "--find-links", wheels, "--no-compile", "--target", bundle
    run(*pip, *install, source, env=env, remedy=remedy)
    # These name the folders of this build.
    shutil.rmtree(bundle / "bin")
    for origin in bundle.glob("*.dist-info/direct_url.json"):
        origin.unlink()
    for path in bundle.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    # Up to 4.16, rpm looks for the libraries that a file needs only if it is executable.
    for module in bundle.glob(_NATIVE):
        module.chmod(0o755)
    # By hash, since package managers may change the files' times.
    options = "-q", "--invalidation-mode=checked-hash", "-d", f"/{BUNDLE}"
    run(sys.executable, "-m", "compileall", *options, bundle)


def _compile_launcher(target: Path) -> None:
    # The flags keep the system's and the user's Python libraries away from the bundled ones.
    write = (
        "import pathlib, sys, slingshot.admin.install.launcher as launcher\n"
        "pathlib.Path(sys.argv[1]).write_bytes(launcher.compile_launcher(*sys.argv[2:]))"
    )
    target.parent.mkdir(parents=True)
    settings = f"/usr/bin/{PYTHON}", "-ISB", f"/{BUNDLE}"
    _run_ours(CHECKOUT / "src", "-c", write, target, *settings)
    target.chmod(0o755)


def _add_notices(folder: Path, bundled: str) -> None:
    _copy(CHECKOUT / "LICENSE", folder)
    (folder / inventory.FILE_NAME).write_text(bundled, encoding="utf-8")


def _add_manual_pages(root: Path, *names: str) -> None:
    for name in names:
        folder = root / f"usr/share/man/man{name[-1]}"
        _copy(CHECKOUT / "docs" / name, folder)
        run("gzip", "-9n", folder / name)


def _add_completions(bundle: Path, root: Path) -> None:
    scripts = [
        ("bash", "bash-completion/completions/slingshot-admin"),
        ("zsh", "zsh/site-functions/_slingshot-admin"),
        ("zsh", "zsh/vendor-completions/_slingshot-admin"),  # where Debian's zsh looks
    ]
    for shell, name in scripts:
        target = root / "usr/share" / name
        target.parent.mkdir(parents=True)
        script = _run_ours(bundle, "-m", "slingshot", "completion", shell)
        target.write_text(script)
        target.chmod(0o644)


def _copy(file: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    content = file.read_bytes()
    (folder / file.name).write_bytes(content)
    (folder / file.name).chmod(0o755 if content.startswith(b"#!") else 0o644)
