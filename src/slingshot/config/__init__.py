"""slingshot.conf. `Config` and `load_config` are public; the rest is internal."""

from slingshot.config.reader import config_path, load_config, parse_config
from slingshot.config.settings import Address, Config

__all__ = ["Address", "Config", "config_path", "load_config", "parse_config"]
