"""Replays past jobs against the settings, to help a site choose them."""
