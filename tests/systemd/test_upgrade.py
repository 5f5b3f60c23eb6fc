"""From the released packages to these, under a running job; then a new Slurm; then removal."""

from tests.support.installed import run
from tests.support.packages import released_debs
from tests.support.systemd import CONF, SERVICE, SOCKET, STATE
from tests.support.waiting import wait_for

TOKEN = "FI_CXI_COLL_MCAST_TOKEN"


def test_a_site_with_its_own_port_upgrades_under_a_running_job(host, fm, debs):
    host.install(*released_debs().glob("*.deb"))
    host.configure(fm, listen="127.0.0.1:7000")
    host.run("systemctl", "enable", "--now", SERVICE)
    old_pid = host.show(SERVICE, "MainPID")
    wait = "touch /tmp/running; until [ -e /tmp/upgraded ]; do sleep 0.2; done"
    long_step = host.popen("srun", "-N2", "--hwcoll=require", "sh", "-c", wait, user="alice")
    wait_for(host.path("/tmp/running").exists, "the step to run", 60)
    ((name, record),) = fm.jobs().items()
    in_the_job = f"--jobid={name.removeprefix('prod-')}", "--overlap"

    # In the order that is harder on the old daemon: it first serves the new plugin.
    for deb in sorted(debs, key=lambda deb: "plugin" not in deb.name):
        version = "dpkg-query", "-Wf${Version}", deb.name.partition("_")[0]
        before = host.run(*version).stdout
        host.install(deb)
        # A site's repository offers only a higher version as an upgrade.
        host.run("dpkg", "--compare-versions", before, "lt", host.run(*version).stdout)
        assert {task[TOKEN] for task in host.step(*in_the_job)} == {record["sessionToken"]}
    assert host.show(SERVICE, "MainPID") != old_pid
    assert host.show(SERVICE, "WatchdogUSec") == "1min"
    assert host.show(SERVICE, "UnitFileState") == "enabled"
    assert host.show(SOCKET, "ActiveState") == "inactive"
    assert host.path(f"{STATE}/history.db").exists()

    host.write("/tmp/upgraded", "")
    assert long_step.communicate(timeout=60)[1] == ""
    assert long_step.returncode == 0
    wait_for(lambda: not fm.jobs(), "the record to go", 90)
    assert not host.journal(f"--unit={SERVICE}", "--priority=err")
    host.run("slingshot-admin", "doctor")
    host.run("slingshot-admin", "verify")


def test_an_upgrade_leaves_the_daemon_running_if_the_next_could_not_start(host, fm, debs):
    host.install(*debs)
    host.configure(fm)
    host.run("systemctl", "restart", SERVICE)
    pid = host.show(SERVICE, "MainPID")
    host.write(CONF, "fm_ulr=x\n")
    inside = [host.copy_in(deb, "/var/tmp") for deb in debs]
    assert "The old daemon still runs" in host.run("dpkg", "--install", *inside).stderr
    assert host.show(SERVICE, "MainPID") == pid


def test_slurm_moves_within_its_release_but_not_past_the_plugin(host, debs, tmp_path):
    host.install(*debs)
    name = "slurm-wlm-basic-plugins"
    release = host.run("dpkg-query", "-Wf${Version}", name).stdout[:5]

    def removes_the_plugin(version):
        fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
        (tmp_path / "new/DEBIAN").mkdir(0o755, parents=True, exist_ok=True)
        (tmp_path / "new/DEBIAN/control").write_text(f"{fields}Maintainer: x\nDescription: x\n")
        run("dpkg-deb", "--build", tmp_path / "new", tmp_path / "new.deb")
        deb = host.copy_in(tmp_path / "new.deb", "/var/tmp")
        plan = host.run("apt-get", "--simulate", "install", deb).stdout
        return "Remv slurm-slingshot-plugin" in plan

    assert not removes_the_plugin(f"{release}.99-1")
    assert removes_the_plugin(f"{release[:2]}.12.0~rc1-1")
    assert removes_the_plugin("21.08.8-1")


def test_removal_stops_both_units_and_keeps_the_history(host, fm, debs):
    host.install(*debs)
    host.configure(fm)
    host.run("systemctl", "stop", SERVICE)
    host.run("systemctl", "enable", "--now", SOCKET, SERVICE)
    assert host.step()
    host.run("apt-get", "-y", "purge", "slurm-slingshot", "slurm-slingshot-plugin")
    assert "6825" not in host.run("ss", "-Hlnt").stdout
    assert not host.run("find", "/etc/systemd", "/usr", "-name", "*slingshot*").stdout
    assert host.path(f"{STATE}/history.db").exists()
