"""The only code that touches the cffi module. Internal."""
