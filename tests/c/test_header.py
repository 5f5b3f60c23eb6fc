"""The plugin and job_submit.lua read a script's header alike. test_job_submit.py asks sbatch."""

import subprocess

import pytest

from tests.c.toolchain import SPANK, compile_program
from tests.support.headers import MODES, script_with

CRON = "# This job was submitted through scrontab\n"
CASES = MODES | {
    f"{CRON}#SCRON -N2 --hwcoll=require": "require",
    f"{CRON}#SBATCH --hwcoll=require": None,
    "#SBATCH --hwcoll=require\r\n\r\n#SBATCH --hwcoll 'off'\r": "off",
    "#SBATCH --hwcoll='require\r": "require",
    "#SBATCH --hwcoll=require\\": "require",
    "#SBATCH --hwcoll=": None,
    "#SBATCH --hwcoll": None,
    f"#SBATCH --comment={'é' * 9000} --hwcoll=require": "require",
}
SUBMIT = """
slurm = {SUCCESS = 0, ERROR = -1, log_user = function() end}
local hwcoll = dofile(arg[1])
hwcoll.addrs_per_job = 4
local job = {script = io.read("*a")}
print(hwcoll.submit(job, {}, 0), job.licenses)
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives the plugin's options, and job_submit.lua's status and licences."""
    folder = tmp_path_factory.mktemp("c")
    driver = compile_program(folder, "header_driver", SPANK / "header.c")
    (folder / "submit.lua").write_text(SUBMIT)
    lua = "lua5.1", folder / "submit.lua", SPANK.parents[1] / "slurm-conf/job_submit.lua"

    def run(header):
        script = script_with(header).encode()
        options, submitted = (
            subprocess.check_output(command, input=script).decode() for command in (driver, lua)
        )
        return dict(line.split("=", 1) for line in options.splitlines()), *submitted.split()

    return run


def test_both_find_the_mode(read):
    for header, mode in CASES.items():
        options, status, licences = read(header)
        expected = mode, "0", "hwcoll:1" if mode == "require" else "nil"
        assert (options.get("hwcoll"), status, licences) == expected, header


@pytest.mark.parametrize(
    "others", ["--hwcoll-addrs=9 --hwcoll-wait=60", "--hwcoll-a 9 --hwcoll-w 60 --hwcoll-waits=1"]
)
def test_the_other_options_are_read_too(read, others):
    options = {"hwcoll": "require", "hwcoll_addrs": "9", "hwcoll_wait": "60"}
    assert read(f"#SBATCH {others} --hwcoll=require") == (options, "0", "hwcoll:3")


def test_a_bad_mode_is_rejected_at_submission_or_left_for_srun_to_reject(read):
    assert read(f"#SBATCH --hwcoll={'x' * 999}") == ({"hwcoll": "x" * 63}, "-1", "nil")
