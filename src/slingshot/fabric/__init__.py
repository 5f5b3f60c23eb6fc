"""The client of the fabric manager's collectives API. Internal."""

from slingshot.fabric.client import Fabric

__all__ = ["Fabric"]
