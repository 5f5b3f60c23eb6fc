"""The `slingshot-admin` command: arguments, output and exit codes. Internal."""
