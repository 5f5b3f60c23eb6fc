"""Runs slingshot-admin in this process."""

from slingshot.cli.main import main


def run_main(capsys, *arguments):
    """The exit status, the output and the messages."""
    try:
        status = main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()
