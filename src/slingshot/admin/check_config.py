"""Judges a slingshot.conf as a reload would. It reads files, and asks nobody."""

from pathlib import Path

from slingshot.config import Config
from slingshot.config.lines import Source, UnreadableRelativePath
from slingshot.config.reader import read_config
from slingshot.errors import ConfigError
from slingshot.fabric.certificates import check_pair


def check_config(file: Path, meant_as: Path | None, main: Path | None) -> Config:
    """Checks `file` as though it were at `meant_as`, which `main` may include.

    Raises ConfigError.
    """
    drafts = {meant_as: file} if meant_as else None
    source = Source(main or meant_as or file, drafts, may_be_empty=False)
    try:
        config = read_config(source, check_files=True)
    except UnreadableRelativePath as error:
        if meant_as:
            raise
        remedy = f"{error.remedy}; if this is a copy, give its real place with --as"
        raise ConfigError(error.problem, remedy=remedy) from None
    if file not in map(source.stand_in, [source.file, *source.included]):
        problem = f"{main} does not include {meant_as}"
        raise ConfigError(problem, remedy="add the Include line, or leave out --config")
    check_pair(config)
    return config
