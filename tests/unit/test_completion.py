"""Shell completion, tried in a real bash."""

import subprocess
import sys

import pytest

from slingshot.cli.commands import COMMANDS
from slingshot.cli.shells import SHELLS, completion_script
from tests.support.cli import run_main

ASK = """
. ./script
COMP_WORDS=(slingshot-admin "$@") COMP_CWORD=$#
$(complete -p slingshot-admin | sed 's/.* -F \\([^ ]*\\).*/\\1/')
echo "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    (folder / "script").write_text(completion_script("bash"))
    (folder / "site.conf").touch()
    (folder / "site").mkdir()
    command = "bash", "--norc", "-c", ASK, "bash"
    return lambda line: set(
        subprocess.check_output([*command, *line.split(" ")], cwd=folder, text=True).split()
    )


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("", set(COMMANDS)),
        ("--config site.conf cl", {"cleanup"}),
        ("cleanup --d", {"--dry-run", "--debug"}),
        ("config ", {"check", "import"}),
        ("config check si", {"site", "site.conf"}),
        ("install --prefix si", {"site"}),
        ("report --by a", {"account"}),
    ],
)
def test_bash_offers(complete, line, offers):
    assert complete(line) == offers


@pytest.mark.parametrize("shell", SHELLS)
def test_the_command_prints_each_shells_script(shell, capsys):
    status, script, errors = run_main(capsys, "completion", shell)
    assert (status, errors) == (0, "")
    assert all(word in script for word in (*COMMANDS, "dry-run"))


def test_cleanup_and_run_load_nothing_for_it():
    code = "import sys, slingshot.cli.main, slingshot.cli.cleanup, slingshot.cli.run\n"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}print(*sys.modules)"], text=True
    )
    assert {"shtab", "slingshot.cli.shells", "slingshot.cli.doctor"}.isdisjoint(loaded.split())
