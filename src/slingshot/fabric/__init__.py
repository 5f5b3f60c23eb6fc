"""The client of the fabric manager's collectives API. Internal."""

from slingshot.fabric.client import MAX_REGISTRATIONS, Fabric

__all__ = ["MAX_REGISTRATIONS", "Fabric"]
