"""Finds out in the background whether the service works, for /readyz, the metrics and the log."""
