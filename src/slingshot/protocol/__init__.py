"""Talking to a daemon: the wire format, finding daemons and asking them. Internal."""
