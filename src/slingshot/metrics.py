"""What the core reports about itself. Internal."""


class Metrics:
    """Discards everything. The daemon puts Prometheus here when `metrics_listen` is set."""

    def grant(self, outcome: str, seconds: float) -> None:
        """A request for a grant was answered."""

    def fm_error(self, cause: str) -> None:
        """A request to the fabric manager failed."""

    def deleted(self, reason: str) -> None:
        """A record was deleted."""
