"""Turns the SwitchParameters of Slurm's own plugin into a slingshot.conf."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from slingshot.config import Config, load_config, parse_config
from slingshot.config.settings import PARSERS
from slingshot.errors import ConfigError, SlingshotError
from slingshot.install.files import make_directory, publish
from slingshot.logs import printable
from slingshot.slurm.conf import Setting, read_slurm_conf
from slingshot.slurm.run import show_config

STOCK_KEYS = (
    "fm_url",
    "fm_auth",
    "fm_authdir",
    "fm_authdir_ctld",
    "fm_mtls_ca",
    "fm_mtls_cert",
    "fm_mtls_key",
    "fm_mtls_url",
    "hwcoll_addrs_per_job",
    "hwcoll_num_nodes",
)
_HEADER = """\
# Imported from Slurm's SwitchParameters by `slingshot-admin config import`.
# The sample slingshot.conf explains every key.
"""


@dataclass(frozen=True)
class Imported:
    place: str  # where SwitchParameters was found
    settings: dict[str, str]
    remove: list[str]  # the keys to take out of SwitchParameters
    remaining: str  # its value without them
    warnings: list[str]

    @property
    def text(self) -> str:
        return _HEADER + "".join(f"{key}={_quoted(text)}\n" for key, text in self.settings.items())


def find_switch_parameters(slurm_conf: Path | None) -> Setting:
    """From that file, or else from the running slurmctld."""
    if slurm_conf is None:
        return Setting("scontrol show config", show_config().get("switchparameters", ""))
    settings = read_slurm_conf(slurm_conf)
    for key in settings.keys() & STOCK_KEYS:
        raise ConfigError(
            f"{settings[key].place}: {key} stands outside SwitchParameters, where Slurm would "
            "refuse it; join it on with a comma and no blank"
        )
    return settings.get("switchparameters", Setting(printable(str(slurm_conf)), ""))


def translate(parameters: Setting) -> Imported:
    found: dict[str, str] = {}
    others = []
    for token in filter(None, map(str.strip, parameters.value.split(","))):
        # Slurm knows a key by its beginning.
        if matches := [key for key in STOCK_KEYS if token.lower().startswith(key)]:
            found[max(matches, key=len)] = token.partition("=")[2].strip()
        else:
            others.append(token)
    if "fm_url" not in found:
        raise SlingshotError(
            f"{parameters.place}: SwitchParameters has no fm_url, so there is nothing to import; "
            "name a slurm.conf that has it, or start from the sample slingshot.conf"
        )
    settings = {key: found[key] for key in STOCK_KEYS if key in found}
    warnings = [*_adapt(settings), *_differences(settings)]
    for key, value in settings.items():
        _check(key, value, parameters.place)
    imported = Imported(parameters.place, settings, list(found), ",".join(others), warnings)
    try:
        _parsed(imported)
    except ConfigError as error:
        raise ConfigError(f"{parameters.place}: {str(error).partition(': ')[2]}") from None
    return imported


def write_config(imported: Imported, path: Path) -> bool:
    """Returns False if `path` already has these settings. Never replaces a file."""
    if not path.exists():
        try:
            make_directory(path.parent)
            publish(imported.text.encode(), path, 0o644, replace=False)
        except OSError as error:
            raise SlingshotError(
                f"cannot write {path}: {error.strerror}; name another file with --output"
            ) from None
        return True
    try:
        if load_config(path) == _parsed(imported):
            return False
    except ConfigError:
        pass
    raise SlingshotError(
        f"{path} exists with other settings, and was left alone; move it away, or see the "
        "imported ones with --output -"
    )


def _parsed(imported: Imported) -> Config:
    return parse_config(imported.text, Path("slingshot.conf"))


def _adapt(settings: dict[str, str]) -> Iterator[str]:
    """Drops what Slurm passes over but slingshot.conf refuses, and says so."""
    if "fm_authdir_ctld" in settings:
        settings["fm_authdir"] = settings.pop("fm_authdir_ctld")
        yield "fm_authdir was taken from fm_authdir_ctld, which suits a daemon on the controller"
    if not {"fm_mtls_cert", "fm_mtls_key"} <= settings.keys():
        unused = [key for key in ("fm_mtls_cert", "fm_mtls_key", "fm_mtls_url") if key in settings]
        for key in unused:
            del settings[key]
            yield f"{key} was left out: Slurm uses it only with both fm_mtls_cert and fm_mtls_key"
    if _is_zero(settings, "hwcoll_num_nodes"):
        yield "hwcoll_num_nodes is unset or 0, so no step gets collectives, as before"
    elif _is_zero(settings, "hwcoll_addrs_per_job"):
        yield (
            f"hwcoll_num_nodes={printable(settings.pop('hwcoll_num_nodes'))} was left out, as jobs "
            "would get no addresses; put it back, with hwcoll_addrs_per_job above 0"
        )


def _is_zero(settings: dict[str, str], key: str) -> bool:
    return bool(re.fullmatch("0+", settings.get(key, "0")))


def _differences(settings: dict[str, str]) -> Iterator[str]:
    if not settings.get("fm_mtls_url", settings["fm_url"]).lower().startswith("https:"):
        return
    news = "Slurm did not check the fabric manager's certificate, but the daemon will, against"
    if "fm_mtls_ca" not in settings:
        yield f"{news} the system's store; if a private CA signed it, name that in fm_mtls_ca"
    elif "fm_mtls_cert" not in settings:
        yield f"{news} fm_mtls_ca, which Slurm uses only with a client certificate"


def _check(key: str, value: str, place: str) -> None:
    try:
        if not value:
            raise ValueError(f"write {key}=VALUE")
        parsed = PARSERS[key](value)
        if isinstance(parsed, Path) and not parsed.is_absolute():
            raise ValueError("write an absolute path")
    except ValueError as remedy:
        shown = printable(re.sub(r"//[^/]*@", "//***@", value), 80)
        raise ConfigError(f'{place}: {key}: bad value "{shown}"; {remedy}') from None


def switch_parameters_line(value: str) -> str:
    return f"SwitchParameters={_quoted(value)}"


def _quoted(value: str) -> str:
    value = value.replace("#", "\\#")
    return f'"{value}"' if re.search(r"\s", value) else value
