"""The packaged service under a live systemd. The tests share a host, and each starts afresh."""

import re
import time

import pytest

from tests.support.systemd import CONF, SERVICE, SOCKET, STATE
from tests.support.waiting import wait_for

DROP_IN = f"/etc/systemd/system/{SERVICE}.d/test.conf"
SOCKET_DROP_IN = f"/etc/systemd/system/{SOCKET}.d/test.conf"


@pytest.fixture(scope="module", autouse=True)
def installed(host, debs):
    host.install(*debs)
    for unit in SERVICE, SOCKET:
        assert host.show(unit, "UnitFileState") == "disabled"
        assert host.show(unit, "ActiveState") == "inactive"


@pytest.fixture
def start(host, fm):
    """Starts both units. Returns a function that gives (priority, text) of each line since."""

    def start(service="", socket="", **settings):
        cursor = host.journal("--lines=1")[0]["__CURSOR"]
        host.configure(fm, **settings)
        host.run("chown", "-R", "slurm", "/etc/fm")
        host.write(DROP_IN, f"[Service]\n{service}\n")
        host.write(SOCKET_DROP_IN, f"[Socket]\n{socket}\n")
        host.run("systemctl", "daemon-reload")
        host.run("systemctl", "start", SOCKET, SERVICE)
        return lambda: [
            (int(entry["PRIORITY"]), entry["MESSAGE"])
            for entry in host.journal(f"--after-cursor={cursor}", f"--unit={SERVICE}")
        ]

    yield start
    host.run("systemctl", "stop", SOCKET, SERVICE)
    host.run("systemctl", "reset-failed")


def wait_for_line(log, text):
    """Returns its priority."""
    return wait_for(lambda: [level for level, line in log() if text in line], repr(text), 60)[0]


@pytest.mark.parametrize("user", ["slurm", "root"])
def test_the_hardened_unit_serves_and_keeps_its_state(host, fm, start, user):
    """The cases share the state folder, which must change hands."""
    log = start(f"User={user}")
    job = host.step()[0]["SLURM_JOB_ID"]
    assert host.run("ps", "-ouser=", host.show(SERVICE, "MainPID")).stdout.strip() == user
    assert host.run("stat", "-c%U %a", STATE).stdout.strip() == f"{user} 750"
    wait_for(lambda: f"prod-{job}" not in fm.jobs(), "the record to go", 90)
    host.run("slingshot-admin", "pause", "--reason", "new cables")
    host.run("systemctl", "restart", SERVICE)
    assert "new cables" in host.run("slingshot-admin", "status", check=False).stdout
    host.run("slingshot-admin", "resume")
    assert "granted" in host.run("slingshot-admin", "explain", job).stdout
    assert not [line for level, line in log() if level <= 3 or "cannot" in line]


def test_the_unit_is_little_exposed(host):
    report = host.run("systemd-analyze", "security", SERVICE).stdout
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 2.5


@pytest.mark.parametrize("user", ["slurm", "root"])
def test_reload_takes_a_good_file_and_refuses_a_bad_one(host, fm, start, user):
    log = start(f"User={user}")
    pid = host.show(SERVICE, "MainPID")
    good = host.path(CONF).read_text().replace("per_job=4", "per_job=7")
    host.write(CONF, good)
    host.run("systemctl", "reload", SERVICE)
    assert wait_for_line(log, "changed hwcoll_addrs_per_job") == 6
    host.write(CONF, f"{good}fm_ulr=x\n")
    assert host.run("systemctl", "reload", SERVICE, check=False).returncode
    assert wait_for_line(log, "reload refused") == 3
    assert host.step()[0]["FI_CXI_HWCOLL_ADDRS_PER_JOB"] == "7"
    assert host.show(SERVICE, "MainPID") == pid


def test_a_daemon_that_cannot_start_is_not_started_for_ever(host, fm, start):
    log = start()
    host.write(CONF, "fm_ulr=x\n")
    assert host.run("systemctl", "restart", SERVICE, check=False).returncode
    assert wait_for_line(log, "fm_ulr: unknown key") == 3
    host.run("srun", "-N2", "true", user="alice")
    wait_for(lambda: host.show(SOCKET, "ActiveState") == "failed", "the port to close", 90)
    host.configure(fm)
    host.run("systemctl", "start", SOCKET, SERVICE)
    assert host.step()


def test_restarts_and_a_crash_cost_no_step(host, start):
    start()
    loop = "while [ ! -e /tmp/enough ]; do srun --hwcoll=require true || exit; echo >>/tmp/n; done"
    host.write("/tmp/n", "", 0o666)
    steps = host.popen("salloc", "-N2", "sh", "-c", loop, user="alice")
    inode = host.run("ss", "-Hlte", "sport", "=", "6825").stdout.split("ino:")[1].split()[0]

    def two_more_steps():
        done = host.path("/tmp/n").stat
        goal = done().st_size + 2
        wait_for(lambda: steps.poll() is not None or done().st_size >= goal, "steps", 60)

    for action in [["restart"]] * 5 + [["kill", "--signal=KILL"]]:
        two_more_steps()
        host.run("systemctl", *action, SERVICE)
    two_more_steps()
    host.write("/tmp/enough", "")
    _, stderr = steps.communicate(timeout=60)
    assert steps.returncode == 0, stderr
    assert f"ino:{inode} " in host.run("ss", "-Hlte", "sport", "=", "6825").stdout


@pytest.mark.parametrize("listen", ["127.0.0.1:6825", "127.0.0.1:7000"])
def test_listen_wins_over_the_socket_and_the_warning_mends_it(host, start, listen):
    log = start(listen=listen)
    assert wait_for_line(log, f"ListenStream={listen},") == 4
    for _ in range(2):
        assert host.step()
        assert "*:6825" not in host.run("ss", "-Hlnt").stdout
        host.run("systemctl", "restart", SERVICE)
    host.run("systemctl", "stop", SOCKET, SERVICE)
    log = start(socket=f"ListenStream=\nListenStream={listen}", listen=listen)
    assert host.step()
    assert not [line for _, line in log() if "not using" in line]


def test_the_watchdog_replaces_a_frozen_daemon(host, start):
    log = start("WatchdogSec=4")
    host.run("systemctl", "kill", "--signal=STOP", SERVICE)
    wait_for(lambda: host.show(SERVICE, "NRestarts") == "1", "a restart", 60)
    wait_for(lambda: host.show(SERVICE, "ActiveState") == "active", "the new daemon", 60)
    wait_for_line(log, "most recent call first")
    assert host.step()


@pytest.mark.parametrize("frozen", ["munge", "slurmctld", "the FM"])
def test_the_watchdog_spares_a_daemon_that_waits_for_another(host, fm, start, frozen):
    start("WatchdogSec=4", cleanup_period=1)
    pid = host.show(SERVICE, "MainPID")
    salloc = host.run("salloc", "-N2", "--no-shell").stderr
    job = re.search(r"allocation (\d+)", salloc)[1]
    ask = "env", f"SLURM_JOB_ID={job}", "timeout", "2", "slingshot-admin", "run", "--", "true"
    if frozen == "the FM":
        fm.add_fault("hang")
    else:
        host.run("systemctl", "kill", "--signal=STOP", frozen)
    try:
        until = time.monotonic() + 10  # more than two of the watchdog's periods
        while time.monotonic() < until:
            host.run(*ask, check=False)
            # Without munged no command can ask, so this stands in for another host's srun.
            host.run("bash", "-c", r"printf '\0\0\0\x0bMUNGE:AAAA:' >/dev/tcp/127.0.0.1/6825")
    finally:
        fm.clear_faults()
        host.run("systemctl", "kill", "--signal=CONT", "munge", "slurmctld")
        host.run("scancel", job)
    assert (host.show(SERVICE, "MainPID"), host.show(SERVICE, "NRestarts")) == (pid, "0")


def test_cron_sweeps_while_no_daemon_runs_and_leaves_the_history_to_slurmuser(host, fm, start):
    start("User=slurm")
    host.run("systemctl", "stop", SOCKET, SERVICE)
    job = host.run("srun", "printenv", "SLURM_JOB_ID").stdout.strip()
    fm.plant(f"prod-{job}")
    entry = host.path("/usr/share/slurm-slingshot/slurm-slingshot.cron").read_text()
    assert "*/10 " in entry
    host.write("/etc/cron.d/slurm-slingshot", entry.replace("*/10 ", "* "))
    wait_for(lambda: f"prod-{job}" not in fm.jobs(), "cron's next minute", 150)
    host.path("/etc/cron.d/slurm-slingshot").unlink()
    wait_for(lambda: host.run("pgrep", "-f", "cleanup$", check=False).returncode, "cleanup to end")
    assert host.show(SERVICE, "ActiveState") == "inactive"
    assert not host.run("find", STATE, "!", "-user", "slurm").stdout
    start("User=slurm")
    assert "by `cleanup`" in host.run("slingshot-admin", "explain", job, check=False).stdout
