"""The exceptions of this package. Only the command line turns them into exit codes."""


class SlingshotError(Exception):
    """Something failed. The message says what, why and, if known, the remedy."""


class UsageError(SlingshotError):
    """A command was called in a way that cannot work."""


class ConfigError(SlingshotError):
    """The configuration is wrong or unreadable."""


class TryAgain(SlingshotError):
    """Nothing is wrong with the request, but it cannot be served now."""
