"""Turns the SwitchParameters of Slurm's own plugin into a slingshot.conf."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slingshot.config import Config, load_config, parse_config
from slingshot.config.lines import checking
from slingshot.config.reader import config_text
from slingshot.config.settings import PARSERS, is_in_the_clear
from slingshot.errors import ConfigError, SlingshotError, on_os_error
from slingshot.files import make_directory, publish
from slingshot.model import Auth
from slingshot.slurm.conf import STOCK_KEYS, read_slurm_conf, show_config
from slingshot.slurm.versions import installed_slurm_release
from slingshot.text import printable

_RELEASES_WITH_BARE_NAMES = "23.11", "24.05"
# Slurm's default range. With no SwitchParameters at all, some releases' slurmstepd crashes.
_DEFAULT_VNIS = "vnis=1024-65535"
_HEADER = """\
# Imported from Slurm's SwitchParameters by `slingshot-admin config import`.
# The sample slingshot.conf explains every key.
"""


@dataclass(frozen=True)
class Imported:
    place: str  # where SwitchParameters was found
    settings: dict[str, str]
    remove: list[str]  # the keys to take out of SwitchParameters
    remaining: str  # its value without them, which is never empty
    warnings: list[str]

    @property
    def text(self) -> str:
        return _HEADER + config_text(self.settings)


def translate(slurm_conf: Path | None) -> Imported:
    """From that file, or else from slurmctld."""
    slurm = read_slurm_conf(slurm_conf) if slurm_conf else show_config()
    for key in slurm.places.keys() & STOCK_KEYS:
        raise ConfigError(
            f"{slurm.places[key]}: {key} stands outside SwitchParameters, where Slurm would "
            "refuse it",
            remedy="join it on with a comma and no blank",
        )
    source = printable(str(slurm_conf or "scontrol show config"))
    place = slurm.places.get("switchparameters", source)
    found, others = slurm.split_switch_parameters()
    if "fm_url" not in found:
        raise SlingshotError(
            f"{place}: SwitchParameters has no fm_url, so there is nothing to import",
            remedy="name a slurm.conf that has it, or start from the sample slingshot.conf",
        )
    settings = {key: found[key] for key in STOCK_KEYS if key in found}
    warnings = [*_adapt(settings), *_differences(settings), *_leftovers()]
    if slurm.auth is Auth.SLURM:
        settings["auth"] = Auth.SLURM.value
    elif socket := slurm.unusual_munge_socket:
        settings["munge_socket"] = socket
    for key, value in settings.items():
        _check(key, value, place)
    imported = Imported(place, settings, list(found), ",".join(others) or _DEFAULT_VNIS, warnings)
    _parsed(imported)
    return imported


def write_config(imported: Imported, path: Path) -> bool:
    """Returns False if `path` already has these settings. Never replaces a file."""
    if not path.exists():
        with on_os_error(SlingshotError, f"cannot write {path}", "name another file with --output"):
            make_directory(path.parent)
            publish(imported.text.encode(), path, 0o644, replace=False)
        return True
    with suppress(ConfigError):
        if load_config(path) == _parsed(imported):
            return False
    raise SlingshotError(
        f"{path} exists with other settings, and was left alone",
        remedy="move it away, or see the imported ones with --output -",
    )


def _parsed(imported: Imported) -> Config:
    return parse_config(imported.text, Path("slingshot.conf"), place=imported.place)


def _adapt(settings: dict[str, str]) -> Iterator[str]:
    """Mends what Slurm passes over but slingshot.conf refuses, and says so."""
    if is_in_the_clear(settings["fm_url"]):
        settings["fm_allow_http"] = "yes"
        yield (
            "fm_allow_http=yes was added: with this fm_url, secrets cross the network in the "
            "clear, as they did from Slurm; change to https:// if you can, and remove that key"
        )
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


def _leftovers() -> Iterator[str]:
    if (release := installed_slurm_release()) in _RELEASES_WITH_BARE_NAMES:
        yield (
            f"Slurm {release} names a record by the bare job id, which the daemon leaves alone, so "
            "a job that runs through the change leaves its record behind; once the job has ended, "
            "run `slingshot-admin release --record JOB --force`"
        )


def _check(key: str, value: str, place: str) -> None:
    with checking(f"{place}: {key}", value):
        if not value:
            raise ValueError(f"write {key}=VALUE")
        parsed = PARSERS[key](value)
        if isinstance(parsed, Path) and not parsed.is_absolute():
            raise ValueError("write an absolute path")
