"""The wheel and the system packages."""
