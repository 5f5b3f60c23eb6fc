"""Reads slingshot.conf, with slurm.conf's habits."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slingshot.config.settings import AUTH_FILES, PARSERS, Config
from slingshot.errors import ConfigError
from slingshot.logs import printable

DEFAULT_PATH = Path("/etc/slurm/slingshot.conf")

_PAIR = re.compile(r'\s*([^\s="]+)\s*=\s*(?:"([^"]*)"|([^\s"]*))(?=\s|$)')


def config_path(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("SLINGSHOT_CONF") or DEFAULT_PATH)


def load_config(path: str | os.PathLike[str] | None = None, *, check_files: bool = False) -> Config:
    """Reads `path`, else $SLINGSHOT_CONF, else /etc/slurm/slingshot.conf. Raises ConfigError.

    With `check_files`, the certificates and secrets that it names must be readable too.
    """
    file = config_path(path)
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ConfigError(
            f"cannot read {file}: {error.strerror}; name the file with --config or SLINGSHOT_CONF, "
            "or make it from the sample or with `slingshot-admin config import`"
        ) from None
    return parse_config(text, file, check_files=check_files)


def parse_config(text: str, file: Path, *, check_files: bool = False) -> Config:
    """`file` is named in errors, and relative paths start from its folder."""
    if "\0" in text:
        raise ConfigError(f"{file}:1: this is not UTF-8 text; save the file as UTF-8")
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for number, key, raw in _pairs(text, file):
        lines[key] = number
        values.pop(key, None)
        if raw:
            value = _parse_value(key, raw, f"{file}:{number}")
            values[key] = file.parent.absolute() / value if isinstance(value, Path) else value
    config = Config(**values)
    for key, problem in [*_conflicts(config), *(_unreadable_files(config) if check_files else ())]:
        # A default can only be at fault because fm_url is set.
        raise ConfigError(f"{file}:{lines.get(key) or lines['fm_url']}: {key}: {problem}")
    return config


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields numbered lines as Slurm sees them: comments cut off and continuations joined."""
    joined, first = "", 0
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = re.split(r"(?<!\\)#", line, maxsplit=1)[0].replace("\\#", "#").rstrip()
        first = first or number
        if line.endswith("\\"):
            joined += line[:-1]
            continue
        if (joined + line).strip():
            yield first, joined + line
        joined, first = "", 0


def _pairs(text: str, file: Path) -> Iterator[tuple[int, str, str]]:
    for number, line in logical_lines(text):
        position, key = 0, ""
        while position < len(line.rstrip()):
            match = _PAIR.match(line, position)
            if not match:
                word = printable(key or re.split(r"[\s=:]", line.strip())[0], 40)
                raise ConfigError(
                    f"{file}:{number}: {word}: cannot read this line; write Key=Value, with a "
                    "pair of double quotes round a value that has blanks, and # before a comment"
                )
            key, position = match[1].lower(), match.end()
            if key not in PARSERS:
                raise ConfigError(f"{file}:{number}: {_unknown_key(key)}")
            yield number, key, (match[2] or match[3] or "").strip()


def _unknown_key(key: str) -> str:
    import difflib  # slow to import, and needed only here

    close = difflib.get_close_matches(key, PARSERS, n=1)
    remedy = f"did you mean {close[0]}?" if close else f"use one of {', '.join(PARSERS)}"
    return f"{printable(key, 40)}: unknown key; {remedy}"


def _parse_value(key: str, raw: str, place: str) -> object:
    try:
        if not raw.isprintable() or "\ufffd" in raw:
            raise ValueError("remove the invisible characters, and save the file as UTF-8")
        if re.search(r",\s*\w+=", raw):
            raise ValueError("put each key on a line of its own, with no commas between")
        if raw[0] in "'\u2018\u201c":
            raise ValueError('use plain double quotes ("), or none')
        return PARSERS[key](raw)
    except ValueError as remedy:
        shown = printable(re.sub(r"//[^/]*@", "//***@", raw), 80)
        raise ConfigError(f'{place}: {key}: bad value "{shown}"; {remedy}') from None


def _conflicts(config: Config) -> Iterator[tuple[str, str]]:
    for one, other in ("fm_mtls_cert", "fm_mtls_key"), ("slurmrestd_url", "slurmrestd_token_file"):
        for key, partner in (one, other), (other, one):
            if getattr(config, key) and not getattr(config, partner):
                yield key, f"it works only with {partner}; set both, or neither"
    if not config.fm_mtls_cert:
        if config.fm_auth == "NONE":
            yield "fm_auth", "NONE relies on a client certificate; set fm_mtls_cert and fm_mtls_key"
        if config.fm_mtls_url:
            yield "fm_mtls_url", "it needs a client certificate; set fm_mtls_cert and fm_mtls_key"
    elif (config.management_url or "").startswith("http:"):
        key = "fm_mtls_url" if config.fm_mtls_url else "fm_url"
        yield key, "a client certificate needs TLS; write https://"
    if not config.why_disabled and not config.hwcoll_addrs_per_job:
        yield "hwcoll_num_nodes", "jobs would get no addresses; set hwcoll_addrs_per_job above 0"


def _unreadable_files(config: Config) -> Iterator[tuple[str, str]]:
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
            yield key, f"cannot read {path}{needs}: {error.strerror}; {remedy}"
