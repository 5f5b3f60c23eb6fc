"""Tests wait on conditions, never for a fixed time."""

from slingshot.sandbox.processes import WaitTimeout, wait_for

__all__ = ["WaitTimeout", "wait_for"]
