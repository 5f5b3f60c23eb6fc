"""Reads slingshot.conf, which has slurm.conf's syntax."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from slingshot.config.lines import Source, UnreadableRelativePath, checking, read_text
from slingshot.config.rule_reader import RULE_KEYS, parse_rules, starts_rule, stray_rule_key
from slingshot.config.settings import (
    AUTH_FILES,
    HTTP_PROBLEM,
    HTTP_REMEDY,
    PARSERS,
    Config,
    is_in_the_clear,
)
from slingshot.errors import ConfigError, on_os_error
from slingshot.text import printable

DEFAULT_PATH = Path("/etc/slurm/slingshot.conf")

_Fault = tuple[str, str, str]  # key, problem, remedy
_PAIR = re.compile(r'\s*([^\s="]+)\s*=\s*(?:"([^"]*)"|([^\s"]*))(?=\s|$)')


def config_path(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("SLINGSHOT_CONF") or DEFAULT_PATH)


def load_config(path: str | os.PathLike[str] | None = None, *, check_files: bool = False) -> Config:
    """Reads `path`, else $SLINGSHOT_CONF, else /etc/slurm/slingshot.conf. Raises ConfigError.

    With `check_files`, the certificates and secrets that it names must be readable too.
    """
    return read_config(Source(config_path(path)), check_files=check_files)


def read_config(source: Source, *, check_files: bool = False) -> Config:
    file = source.stand_in(source.file)
    remedy = (
        "name the file with --config or SLINGSHOT_CONF, "
        "or make it from the sample or with `slingshot-admin config import`"
    )
    with on_os_error(ConfigError, f"cannot read {file}", remedy):
        text = read_text(file)
    return _parse(text, source, check_files)


def parse_config(text: str, file: Path, *, check_files: bool = False, place: str = "") -> Config:
    """Relative paths start from the folder of `file`. Errors name `place`, or else FILE:LINE."""
    return _parse(text, Source(file), check_files, place)


def _parse(text: str, source: Source, check_files: bool, place: str = "") -> Config:
    folder = source.file.parent.absolute()
    values: dict[str, Any] = {}
    relative: dict[str, bool] = {}
    places: dict[str, str] = {}
    rule_lines = []
    for here, key, raw in _pairs(text, source, place):
        if key == "rulename":
            rule_lines.append((here, raw))
            continue
        places[key] = here
        values.pop(key, None)
        if raw:
            value = _parse_value(key, raw, here)
            values[key] = folder / value if isinstance(value, Path) else value
            relative[key] = isinstance(value, Path) and not value.is_absolute()
    config = Config(**values, rules=parse_rules(rule_lines))
    for key, problem, remedy in conflicts(config):
        raise ConfigError(f"{places[key]}: {key}: {problem}", remedy=remedy)
    for key, problem, remedy in _unreadable_files(config) if check_files else ():
        # A default can only be at fault because fm_url is set.
        here = places.get(key) or places["fm_url"]
        kind = UnreadableRelativePath if relative.get(key) else ConfigError
        raise kind(f"{here}: {key}: {problem}", remedy=remedy)
    if check_files and is_in_the_clear(config.token_endpoint) and not config.fm_allow_http:
        raise ConfigError(f"{config.auth_directory}/endpoint: {HTTP_PROBLEM}", remedy=HTTP_REMEDY)
    return config


def config_text(settings: Mapping[str, object]) -> str:
    """The lines that `parse_config` reads back as these settings. Slurm reads them alike."""
    escaped = {key: str(value).replace("#", "\\#") for key, value in settings.items()}
    return "".join(
        f'{key}="{value}"\n' if re.search(r"\s", value) else f"{key}={value}\n"
        for key, value in escaped.items()
    )


def _pairs(text: str, source: Source, place: str) -> Iterator[tuple[str, str, str]]:
    for own_place, line in source.lines(text):
        position, key, here = 0, "", place or own_place
        while position < len(line.rstrip()):
            if starts_rule(line, position):
                yield here, "rulename", line[position:]
                break
            match = _PAIR.match(line, position)
            if not match:
                word = printable(key or re.split(r"[\s=:]", line.strip())[0], 40)
                raise ConfigError(
                    f"{here}: {word}: cannot read this line",
                    remedy="write Key=Value, with a pair of double quotes round a value that has "
                    "blanks, and # before a comment",
                )
            key, position = match[1].lower(), match.end()
            if key not in PARSERS:
                raise _unknown_key(key, here)
            yield here, key, (match[2] or match[3] or "").strip()


def _unknown_key(key: str, place: str) -> ConfigError:
    import difflib  # slow to import, and needed only here

    if key == "include":
        return ConfigError(f"{place}: Include: it needs a line of its own")
    if key in RULE_KEYS:
        return stray_rule_key(key, place)
    problem = f"{place}: {printable(key, 40)}: unknown key"
    if close := difflib.get_close_matches(key, [*PARSERS, "rulename"], n=1):
        return ConfigError(f"{problem}; did you mean {close[0]}?")
    return ConfigError(problem, remedy=f"use one of {', '.join(PARSERS)}")


def _parse_value(key: str, raw: str, place: str) -> object:
    with checking(f"{place}: {key}", raw):
        if re.search(r",\s*\w+=", raw):
            raise ValueError("put each key on a line of its own, with no commas between")
        return PARSERS[key](raw)


def conflicts(config: Config) -> Iterator[_Fault]:
    for one, other in ("fm_mtls_cert", "fm_mtls_key"), ("slurmrestd_url", "slurmrestd_token_file"):
        for key, partner in (one, other), (other, one):
            if getattr(config, key) and not getattr(config, partner):
                yield key, f"it works only with {partner}", "set both, or neither"
    if not config.fm_mtls_cert:
        if config.fm_auth == "NONE":
            yield (
                "fm_auth",
                "NONE relies on a client certificate",
                "set fm_mtls_cert and fm_mtls_key",
            )
        if config.fm_mtls_url:
            yield "fm_mtls_url", "it needs a client certificate", "set fm_mtls_cert and fm_mtls_key"
    elif (config.management_url or "").startswith("http:"):
        key = "fm_mtls_url" if config.fm_mtls_url else "fm_url"
        yield key, "a client certificate needs TLS", "write https://"
    # Tasks send their token to fm_url, even if we use fm_mtls_url. slurmrestd gets root's JWT.
    for key in "fm_url", "slurmrestd_url":
        if is_in_the_clear(getattr(config, key)) and not config.fm_allow_http:
            yield key, HTTP_PROBLEM, HTTP_REMEDY
    usual, most = config.hwcoll_addrs_per_job, config.hwcoll_max_addrs_per_job
    if not (config.why_disabled or usual or any(rule.addrs for rule in config.rules)):
        yield "hwcoll_num_nodes", "jobs would get no addresses", "set hwcoll_addrs_per_job above 0"
    if most and not 0 < usual <= most:
        problem = f"it does not go with hwcoll_addrs_per_job={usual}"
        yield "hwcoll_max_addrs_per_job", problem, f"set that from 1 to {most}, or leave this out"


def _unreadable_files(config: Config) -> Iterator[_Fault]:
    if not config.fm_url:
        return
    keys = "fm_mtls_ca", "fm_mtls_cert", "fm_mtls_key", "slurmrestd_token_file"
    files = [(key, getattr(config, key)) for key in keys if getattr(config, key)]
    files += [("fm_authdir", config.auth_directory / name) for name in AUTH_FILES[config.fm_auth]]
    for key, path in files:
        try:
            path.open("rb").close()
        except OSError as error:
            needs = f" (fm_auth={config.fm_auth} needs it)" if key == "fm_authdir" else ""
            denied = isinstance(error, PermissionError)
            remedy = "run this as root, or as the daemon's user" if denied else "correct the path"
            yield key, f"cannot read {path}{needs}: {error.strerror}", remedy
