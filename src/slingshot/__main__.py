"""Lets `python -m slingshot` stand in for `slingshot-admin`."""

from slingshot.cli.main import main

raise SystemExit(main())
