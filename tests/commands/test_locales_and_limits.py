"""Commands under a locale that is not UTF-8, and under the limits that HPC sites set."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.daemon import ADMIN, Daemon
from tests.support.fake_slurm import FakeJob
from tests.support.rig import Rig
from tests.support.waiting import wait_for

NAME, ESCAPED = "Zürich-李", r"Zürich-\u674e"
HUGE_STACK = "prlimit", f"--stack={300_000_000 * 1024}"
BIG_STACK_IN_4_GB = "prlimit", f"--stack={2**29}", f"--as={2**32}"


@pytest.fixture(scope="module")
def latin_1(tmp_path_factory):
    """Built from nothing, since few machines have glibc's sources of locales."""
    folder = tmp_path_factory.mktemp("locales")
    letters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(256))
    (folder / "map").write_text(f"<code_set_name> ISO-8859-1\nCHARMAP\n{letters}END CHARMAP\n")
    command = "localedef", "--force", "--quiet", "-f", folder / "map", folder / "latin"
    subprocess.run(command, input=b"LC_CTYPE\nEND LC_CTYPE\n")  # its status says "incomplete"
    assert (folder / "latin/LC_CTYPE").exists()
    return {"LOCPATH": str(folder), "LC_ALL": "latin"}


@pytest.fixture
def rig(munged, pki):
    with Rig(munged=munged, pki=pki) as rig:
        yield rig


@pytest.mark.parametrize("limits", [HUGE_STACK, BIG_STACK_IN_4_GB], ids=["-s", "-s -v"])
def test_the_daemon_and_the_commands_work(rig, latin_1, patient_env, limits):
    def admin(*words, status=0):
        command = *limits, *ADMIN, "--config", daemon.config, *words
        result = subprocess.run(command, env=daemon.env, capture_output=True, encoding="latin-1")
        assert result.returncode == status, result.stderr
        return result.stdout

    sim, slurm = rig.simulator(), rig.fake_slurm()
    slurm.put([FakeJob(7, account=NAME)])
    rig.make_daemon = lambda *given: Daemon(*given, rig.munged, (*limits, *ADMIN))
    daemon = rig.daemon(sim, slurm.env | latin_1 | patient_env)
    daemon.client.ask_server(daemon.address, "pause", timeout=60, reason=NAME)
    there = "--server", str(daemon.address), "--munge-socket", rig.munged.socket
    assert ESCAPED in admin("status", *there, status=75)  # the stand-in lists no nodes
    admin("resume", "--force", *there)
    daemon.client.ask_server(daemon.address, "grant", timeout=60, job=7, step=0, nodes=2)
    assert ESCAPED in admin("explain", "7", *there)
    wait_for(lambda: ESCAPED in admin("report", "--by=account", *there), "the job in the report")
    assert ESCAPED in admin("report", "--by=account", "--csv", *there)
    groups = json.loads(admin("report", "--by=account", "--json", *there))["groups"]
    assert [group["name"] for group in groups] == [NAME]
    admin("cleanup")
    assert "deleted fake-7" in admin("release", "7", "--force", *there)
    assert "Traceback" not in daemon.log()


def test_a_file_name_that_the_locale_lacks_is_one_line(latin_1, tmp_path):
    (config := tmp_path / "slingshot.conf").write_text(f"Include={NAME}\n", encoding="utf-8")
    command = *ADMIN, "--config", config, "config", "check"
    result = subprocess.run(command, env=os.environ | latin_1, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "LC_ALL=C.UTF-8" in line) == (1, True)


def test_a_comment_reaches_slurm_as_it_was_read(latin_1):
    code = (
        "import os, sys; from slingshot.slurm import admin_comment as it\n"
        "it.change_slurm = lambda *words: os.write(1, os.fsencode(words[-1]))\n"
        f"it.set_comment(it.CommentedJob('7', 0, 0, False, ''), {NAME!a})"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | latin_1)
    assert output.decode() == f"AdminComment={NAME}"


def test_plan_out_of_memory_is_one_line(tmp_path):
    (config := tmp_path / "slingshot.conf").write_text("hwcoll_addrs_per_job=4 hwcoll_num_nodes=2")
    jobs = "(echo 'JobID|NNodes|Start|End'; seq -f '%.0f|2|1767600000|1767600100' 60000000)"
    command = "prlimit", f"--as={120 * 2**20}", *ADMIN, "--config", config, "plan", "--sacct=-"
    result = subprocess.run(["sh", "-c", f'{jobs} | "$@"', "sh", *command], capture_output=True)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, b"out of memory" in line) == (1, True)
