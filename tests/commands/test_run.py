"""`slingshot-admin run`, as an ordinary user in a real allocation."""

import contextlib
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from slingshot.model import VARIABLES
from slingshot.sandbox.munged import Munged
from tests.support.freezing import stopped
from tests.support.mpi import RANKS_SOURCE, command_lines, run_ranks
from tests.support.site import PATIENT, tasks_in, write_script
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

NAME, STEP, TOKEN = VARIABLES[:3]
STALE = dict.fromkeys(VARIABLES, "stale")
REQUIRE = "--hwcoll=require"
# Notes each SIGINT, and ends at SIGTERM. Both arrive in the order sent.
COUNT_INTERRUPTS = """
$| = 1; $SIG{INT} = sub { print "interrupted\\n" }; $SIG{TERM} = sub { print "ended\\n"; exit 7 };
print "read ", scalar <STDIN>; sleep 1 while 1;
"""
# Like ssh, it passes the command and none of the environment.
STAND_IN_SSH = """#!/bin/sh
until [ "${1#n[0-9]}" = "" ]; do shift; done
node=$1; shift
exec env -i SLURMD_NODENAME=$node sh -c "$*"
"""


class Shell:
    """Stands for the user's shell in a job."""

    def __init__(self, site, admin, *options):
        self.site = site
        self.job = site.allocate(*options, user=USER)
        self.record = f"prod-{self.job}"
        self._admin = admin

    def run(self, *arguments, env=None, via=(), user=USER, **options):
        env = {"SLURM_JOB_ID": str(self.job), **(env or {})}
        command = *via, self._admin, "run", *arguments
        return self.site.run(*command, user=user, env=env, check=False, **options)

    def start(self, *arguments, via=(), **options):
        env = {"SLURM_JOB_ID": str(self.job)}
        command = *via, self._admin, "run", *arguments
        return self.site.cluster.popen(*command, user=USER, env=env, **options)

    def start_holding(self, *command, **options):
        process = self.start("--", self.site.join, *command, **options)
        wait_for(lambda: self.site.held_steps(self.job), "the command to take an address")
        return process

    def wait_until_in_line(self, count):
        """Returns the keys of the steps that the daemon holds."""

        def keys():
            waiting = self.site.daemons[0].status()["waiting"]
            return len(waiting) == count and [one["step"] for one in waiting]

        return wait_for(keys, f"{count} step(s) to be in line")

    def answers(self, daemon):
        return daemon.client.document(daemon.address, "explain", job=self.job)["events"]

    def wait_for_release(self):
        wait_for(lambda: not self.site.held_steps(self.job), "the step's release")


@pytest.fixture
def make_shell(site, public_admin):
    return lambda *options: Shell(site, public_admin, *options)


@pytest.fixture
def shell(site, make_shell):
    site.start_daemon(cleanup_period=1, task_cacert="yes", constants=PATIENT)
    return make_shell()


def test_the_command_gets_the_variables_and_its_step_is_released(site, shell):
    result = shell.run("--", site.join, site.show_env, env=STALE)
    (task,) = tasks_in(result.stdout)
    (from_srun, _) = tasks_in(site.step(shell.job, user=USER).stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch("run-[0-9a-f]{16}", task[STEP])
    assert task == from_srun | {STEP: task[STEP]}
    assert task[TOKEN] == site.sim.jobs()[shell.record]["sessionToken"]
    shell.wait_for_release()
    assert ("PATCH", shell.record, {"jobSteps": {task[STEP]: None}}) in site.writes()


def test_exit_statuses_are_a_shells_and_every_ending_releases(site, shell):
    endings = {
        ("sh", "-c", "exit 42"): 42,
        ("sh", "-c", "kill -KILL $$"): 137,
        ("sh", "-c", "kill -PIPE $$"): 141,
        ("no-such-program",): 127,
        ("/etc/passwd",): 126,
    }
    for command, status in endings.items():
        result = shell.run("--", *command)
        assert (result.returncode, result.stdout) == (status, "")
        assert ("cannot run" in result.stderr) == (status in (126, 127))
    wait_for(lambda: [w[0] for w in site.writes()].count("PATCH") == len(endings), "the releases")


def test_input_output_descriptors_and_arguments_pass_untouched(shell):
    script = 'cat; printf "[%s]" "$@"; echo three >&3'
    via = "sh", "-c", 'exec "$@" 3>&2', "sh"
    result = shell.run("--", "sh", "-c", script, "sh", "--", "--wait", "a b", input="in", via=via)
    assert (result.stdout, result.stderr) == ("in[--][--wait][a b]", "three\n")


def test_signals_are_forwarded_and_the_step_released(shell):
    for name in "INT", "TERM", "HUP", "USR1", "XCPU", "PWR", "PIPE", "ABRT", "RTMIN":
        number = getattr(signal, f"SIG{name}")
        via = "prlimit", "--core=0", "env", "--default-signal"
        process = shell.start_holding("sleep", "600", via=via)
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        shell.wait_for_release()


def test_the_command_starts_with_our_callers_signal_settings(shell):
    via = "env", "--default-signal", "--ignore-signal=HUP,INT,CHLD", "--block-signal=USR2"
    show = "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"
    assert shell.run("--", *show, via=via).stdout == shell.site.run(*via, *show).stdout
    assert shell.run("--", "false", via=via).returncode == 1


@contextlib.contextmanager
def on_terminal(shell, *command):
    master, slave = pty.openpty()
    via = "setsid", "--ctty", "env", "--default-signal"
    with open(master, "wb", buffering=0) as keyboard:
        process = shell.start_holding(*command, via=via, stdin=slave, start_new_session=False)
        os.close(slave)
        yield process, keyboard


def test_ctrl_c_arrives_once_and_the_command_keeps_the_terminal(shell):
    with on_terminal(shell, "perl", "-e", COUNT_INTERRUPTS) as (process, keyboard):
        keyboard.write(b"typed\n")
        assert process.stdout.readline() == "read typed\n"
        # Stop `run` meanwhile: a SIGINT that it wrongly forwards then arrives as a second one.
        process.send_signal(signal.SIGSTOP)
        keyboard.write(b"\x03")
        assert process.stdout.readline() == "interrupted\n"
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert (process.stdout.read(), process.wait(30)) == ("ended\n", 7)


def test_a_hang_up_reaches_the_command_when_we_lead_the_session(shell):
    with on_terminal(shell, "sleep", "600") as (process, keyboard):
        keyboard.close()
        assert process.wait(30) == 128 + signal.SIGHUP
    shell.wait_for_release()


def test_after_sigkill_of_the_whole_group_the_step_is_released(shell):
    process = shell.start_holding("sleep", "600")
    os.killpg(process.pid, signal.SIGKILL)
    shell.wait_for_release()


def test_after_sigkill_the_step_is_released_only_when_the_command_ends(site, shell):
    process = shell.start_holding("sh", "-c", "read line", stdin=subprocess.PIPE)
    held, token = site.held_steps(shell.job), site.sim.jobs()[shell.record]["sessionToken"]
    process.kill()
    assert process.wait(30) == -signal.SIGKILL
    site.daemons[0].wait_for_sweeps()
    assert site.held_steps(shell.job) == held
    assert not any(token in line for line in command_lines())
    process.stdin.close()
    shell.wait_for_release()
    assert process.stderr.read() == ""  # which also waits for the guard to end


def test_the_guard_does_not_outlive_us(shell):
    result = shell.run("--", "sh", "-c", "pgrep -P $PPID")
    children = result.stdout.split()
    assert len(children) == 2
    assert not any(Path("/proc", pid).exists() for pid in children)


def test_a_command_that_ends_while_the_daemon_restarts_is_released(site, shell):
    process = shell.start_holding("sh", "-c", "read line; echo ending", stdin=subprocess.PIPE)
    site.daemons[0].kill()
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "ending\n"
    site.daemons[0].start()
    assert (process.communicate()[1], process.returncode) == ("", 0)
    shell.wait_for_release()


def test_a_failed_release_is_reported_and_keeps_the_status(site, shell, stretch):
    site.cluster.plug(timeout_ms=1000 * stretch)
    # The release spends all of that, whereas `require` asks for its grant until it comes.
    command = site.join, "sh", "-c", "read line; exit 3"
    process = shell.start(REQUIRE, "--", *command, stdin=subprocess.PIPE)
    wait_for(lambda: site.held_steps(shell.job), "the command to take an address")
    site.daemons[0].kill()
    assert "stay taken until the job ends" in process.communicate("\n")[1]
    assert process.returncode == 3


def test_outside_an_allocation_and_bad_usage_run_nothing(shell):
    cases = [
        (["--", "echo", "ran"], {"SLURM_JOB_ID": text}, "only inside an allocation")
        for text in ("", "12x", "999999")
    ]
    cases += [(["--"], {}, "name a command"), (["--wait=nan", "echo"], {}, "number of seconds")]
    for arguments, env, words in cases:
        result = shell.run(*arguments, env=env)
        assert (result.returncode, result.stdout) == (2, "")
        assert words in result.stderr


def check_failure(shell, reason, status, **options):
    auto = shell.run("--", shell.site.show_env, env=STALE, **options)
    assert (auto.returncode, tasks_in(auto.stdout)) == (0, [{}])
    assert re.fullmatch(f".*running without hardware collectives: .*{reason}.*\n", auto.stderr)
    # A permanent refusal must end the command at once, however long --wait is.
    wait = "--wait=0.1" if status == 75 else "--wait=3600"
    required = shell.run(REQUIRE, wait, "--", shell.site.show_env, **options)
    assert (required.returncode, required.stdout) == (status, "")
    assert re.search(f"required but not available: .*{reason}", required.stderr)


def test_auto_runs_without_and_require_does_not_run(site, make_shell, stretch):
    shell = make_shell()
    # `require` spends all of it on an absent daemon.
    site.cluster.plug(timeout_ms=3000 * stretch)
    check_failure(shell, "no answer from the daemon", 75)
    site.cluster.plug()
    site.start_daemon(pool_size=3)
    check_failure(shell, "larger than the whole pool", 1)
    site.cluster.set_plugstack("")
    check_failure(shell, "does not list the plugin", 1)


def test_a_service_that_is_down_or_frozen_costs_timeout_ms(site, shell, stretch):
    """Each of these would otherwise give Slurm's or MUNGE's own message, much later."""
    cluster, slurm_is_slow = site.cluster, "Slurm.* did not answer within 0.7 s"
    cluster.plug(timeout_ms=700)
    with stopped(int((cluster.directory / "state/slurmctld.pid").read_text())):
        check_failure(shell, slurm_is_slow, 75)
    with stopped(cluster.munged.pid):
        check_failure(shell, slurm_is_slow, 75)
    with Munged(site.directory / "munge") as only_ours, stopped(only_ours.pid):
        cluster.plug(timeout_ms=3000 * stretch, munge_socket=only_ours.socket)
        assert f"service or DNS did not answer within {3 * stretch} s" in shell.run("true").stderr
    cluster.plug(timeout_ms=700)
    cluster.stop_controller()
    check_failure(shell, slurm_is_slow, 75)


def test_another_users_job_gives_nothing(shell):
    check_failure(shell, "has no job", 1, user=OTHER_USER)


def test_wait_outlasts_a_full_pool_and_can_be_interrupted(site, make_shell):
    site.start_sim(pool=4).plant("other-1")
    site.start_daemon()
    shell = make_shell()
    check_failure(shell, "no multicast addresses are free", 75)
    arguments = REQUIRE, "--wait=3600", "--", site.show_env
    waiting = [shell.start(*arguments, via=["env", "--default-signal"]) for _ in range(2)]
    for process in waiting:
        assert "waiting up to 3600 s" in process.stderr.readline()
    shell.wait_until_in_line(2)
    waiting[0].send_signal(signal.SIGINT)
    assert (*waiting[0].communicate(), waiting[0].returncode) == ("", "", 130)
    shell.wait_until_in_line(1)
    site.sim.forget("other-1")
    assert tasks_in(waiting[1].communicate()[0])[0][NAME] == shell.record


def test_require_rides_out_an_outage_and_a_restart_as_one_step(site, shell, stretch):
    site.sim.stop()
    site.cluster.plug(timeout_ms=1000 * stretch)  # it says that it waits only after that
    process = shell.start(REQUIRE, "--", site.show_env)
    assert "waiting up to 300 s for hardware collectives" in process.stderr.readline()
    (key,) = shell.wait_until_in_line(1)
    site.daemons[0].stop()
    site.daemons[0].start()
    assert shell.wait_until_in_line(1) == [key]
    site.sim.start()
    (task,) = tasks_in(process.communicate()[0])
    assert (task[STEP], task[TOKEN]) == (key, site.sim.jobs()[shell.record]["sessionToken"])
    (answer,) = wait_for(lambda: shell.answers(site.daemons[0]), "the history to show the step")
    assert (answer["step"], answer["outcome"], answer["waited"] > 0) == (key, "granted", True)


def test_scancel_ends_a_wait_that_it_cannot_signal(site, make_shell):
    site.start_sim(pool=4).plant("other-1")
    site.start_daemon()
    shell = make_shell()
    process = shell.start(REQUIRE, "--", site.show_env)
    shell.wait_until_in_line(1)
    site.run("scancel", shell.job)
    assert (process.communicate()[0], process.returncode) == ("", 1)


def test_a_slow_fabric_manager_brings_no_second_daemon_in(site, make_shell, stretch):
    site.start_sim().delay_ms = 600 * stretch
    first, second = site.start_daemon(constants=PATIENT), site.start_daemon()
    shell = make_shell()
    # With eight servers, the first may be silent for an eighth of the time.
    servers = ",".join(str(daemon.address) for daemon in [first, *[second] * 7])
    site.cluster.plug(server=servers, timeout_ms=8000 * stretch)
    assert tasks_in(shell.run("--", site.show_env).stdout)[0][NAME] == shell.record
    assert [write[0] for write in site.writes()].count("POST") == 1
    assert len(wait_for(lambda: shell.answers(first), "the history to show the step")) == 1
    assert shell.answers(second) == []


def test_the_mode_is_the_options_then_the_jobs_then_the_sites(site, public_admin):
    # With no daemon, each mode ends differently.
    site.cluster.plug(default="off", require_wait=0, timeout_ms=500)
    script = f'for option in "" --hwcoll=auto; do {public_admin} run $option true; echo $?; done'

    def outcome(*options):
        lines = site.finish(site.submit(script, "-N2", *options, user=USER)).splitlines()
        return [line.split(": ")[1] if ": " in line else line for line in lines]

    auto = ["running without hardware collectives", "0"]
    assert outcome() == ["0", *auto]
    assert outcome(REQUIRE) == ["hardware collectives are required but not available", "75", *auto]


def test_a_small_job_runs_silently_without_whatever_its_environment_claims(site, make_shell):
    shell = make_shell("-N1")
    env = STALE | {"SLURM_JOB_NUM_NODES": "4", "SLURM_NNODES": "4"}
    without_daemon = shell.run(REQUIRE, "--", site.show_env, env=env)
    site.cluster.plug(min_nodes=1)
    site.start_daemon()
    for result in without_daemon, shell.run(REQUIRE, "--", site.show_env, env=env):
        assert (result.returncode, tasks_in(result.stdout), result.stderr) == (0, [{}], "")


def test_a_heterogeneous_job_counts_as_a_whole(site, make_shell):
    site.start_daemon()
    shell = make_shell("-N1", ":", "-N1")
    result = shell.run("--", site.show_env, env={"SLURM_JOB_ID": str(shell.job + 1)})
    assert tasks_in(result.stdout)[0][NAME] == shell.record


@pytest.fixture(scope="module")
def ranks(make_public_dir):
    program = make_public_dir() / "ranks"
    subprocess.run(
        ["mpicc.mpich", "-Wall", "-Wextra", "-Werror", RANKS_SOURCE, "-o", program], check=True
    )
    return program


def run_mpi(site, launcher, ranks):
    command = f"{launcher} -localhost 127.0.0.1 -ppn 1 -n 3 {ranks} go"
    return run_ranks(site, command, REQUIRE, through="hydra_pmi_proxy")


def test_mpich_over_ssh_gets_the_variables_with_no_token_on_a_command_line(
    site, public_admin, ranks
):
    site.start_daemon()
    ssh = write_script(site.directory / "ssh", STAND_IN_SSH)
    launcher = f"{public_admin} run -- mpiexec.mpich -launcher ssh -launcher-exec {ssh}"
    assert run_mpi(site, launcher, ranks)[STEP].startswith("run-")


def test_the_manuals_recipe_for_ssh_carries_the_variables_on_stdin(site, shell):
    manual = (Path(__file__).parents[2] / "docs/users.md").read_text()
    (recipe,) = re.findall(r"(?m)^env \| grep .* ssh .*\n.*$", manual)
    ssh = 'ssh() { shift; env -i sh -c "$*"; }'
    script = f"{ssh}\n{recipe.replace('./worker', str(site.show_env))}"
    (task,) = tasks_in(shell.run("--", "sh", "-c", script).stdout)
    assert task[TOKEN] == site.sim.jobs()[shell.record]["sessionToken"]
    assert set(VARIABLES) <= set(task)


def test_mpich_through_srun_meets_the_plugin(site, public_admin, ranks):
    site.start_daemon()
    mpiexec = "mpiexec.mpich -launcher slurm"
    # Ranks get either srun's grant or that of `run`, depending on Hydra's release.
    # Whichever it is must be complete, and be released afterwards.
    assert re.fullmatch("0|run-.*", run_mpi(site, f"{public_admin} run -- {mpiexec}", ranks)[STEP])
    assert run_mpi(site, mpiexec, ranks)[STEP] == "0"
    assert run_mpi(site, f"{public_admin} run --hwcoll=off -- {mpiexec}", ranks) == {}
