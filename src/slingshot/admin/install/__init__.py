"""Putting the plugin and its files on a site's machines."""
