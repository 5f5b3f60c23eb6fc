"""The role on a live cluster. The tests run in order, each from where the last one left it."""

import json
import re

import pytest

from tests.ansible_role.fleet import AUTHDIR, submit
from tests.support.installed import run
from tests.support.packages import current_debs
from tests.support.systemd import CONF, PLUGIN
from tests.support.waiting import wait_for

PLUGSTACK = "/etc/slurm/plugstack.conf"
JOB_SUBMIT = "/etc/slurm/job_submit.lua"
SITE_LINES = "# Ours\noptional /opt/other.so a=1\ninclude /etc/slurm/plugstack.d/*.conf\n"
ON_ONE_NODE = '[ "$SLURM_PROCID" != 0 ] || "$0" "$@"'
SITE_SCRIPT = """\
function slurm_job_submit(job) job.comment = "site"; return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


def line(arguments, port=6825):
    return f"optional {PLUGIN} server=127.0.0.1:{port} {arguments}\n"


def reserved_for_a_step(fleet):
    status = "slingshot-admin", "status", "--json"
    report = fleet.main.run("srun", "-N2", "--hwcoll=require", "sh", "-c", ON_ONE_NODE, *status)
    records = json.loads(report.stdout)["records"]
    return max(records, key=lambda record: int(record["job"]))["reserved"]


def assert_no_secret(fleet, play):
    logs = play.output + fleet.main.run("journalctl", "--output=json", "--all").stdout
    assert fleet.fm_files["client-secret"].strip() not in logs
    assert fleet.fm_files["client.key"].splitlines()[2] not in logs


def test_check_mode_on_bare_hosts_changes_nothing(fleet):
    fleet.login.write(PLUGSTACK, SITE_LINES)
    before = fleet.files()
    play = fleet.play("--check", "--diff", "-vvv")
    assert "+hwcoll_num_nodes=2" in play.output
    assert fleet.files() == before
    assert fleet.main.run("dpkg", "--status", "slurm-slingshot", check=False).returncode
    assert_no_secret(fleet, play)


def test_from_packages_to_a_passing_verify(fleet):
    debians_lines = fleet.main.path(PLUGSTACK).read_text()
    play = fleet.play("--diff", "-vvv")
    assert_no_secret(fleet, play)
    assert "ok: [main]" in play.output.partition("Verify with a real step]")[2]
    assert fleet.main.show("slurm-slingshot", "UnitFileState") == "enabled"
    assert fleet.main.path(f"{AUTHDIR}/client-secret").stat().st_mode & 0o777 == 0o600
    compute, login = fleet.main.path(PLUGSTACK), fleet.login.path(PLUGSTACK)
    assert compute.read_text() == debians_lines + line("min_nodes=2")
    assert login.read_text() == SITE_LINES + line("min_nodes=2")
    assert not fleet.login.path("/usr/bin/slingshot-admin").exists()
    assert not fleet.login.path(AUTHDIR).exists()
    step = fleet.login.run("srun", "-N2", "--hwcoll=require", "env")
    assert step.stdout.count("FI_CXI_COLL_MCAST_TOKEN=") == 2
    # With the login node first in the inventory, and its own task after the compute nodes'.
    tasks = play.output.split("Put the plugin's line in plugstack.conf]")[1:]
    order = [("changed: [main]" in task, "changed: [login]" in task) for task in tasks]
    assert order[0] == (True, False)
    assert order[1][1]


def test_a_second_run_changes_nothing(fleet):
    before = fleet.files(), fleet.daemon_pid()
    assert fleet.play().changes == 0
    assert (fleet.files(), fleet.daemon_pid()) == before
    fleet.variables["slingshot_verify"] = False


def test_a_trial_beside_slurms_own_plugin_passes_verify(fleet):
    """This Slurm lacks that plugin, but the daemon goes by SwitchParameters."""
    slurm_conf = fleet.main.path("/etc/slurm/slurm.conf")
    without = slurm_conf.read_text()
    stock = "SwitchParameters=fm_url=https://fm.invalid,hwcoll_num_nodes=3,hwcoll_addrs_per_job=4"
    slurm_conf.write_text(f"{without}{stock}\n")
    fleet.main.run("systemctl", "restart", "slurmctld", "slurm-slingshot")
    try:
        assert fleet.play(slingshot_verify=True).changes == 0
    finally:
        slurm_conf.write_text(without)
        fleet.main.run("systemctl", "restart", "slurmctld", "slurm-slingshot")


def test_one_change_reaches_daemon_plugin_and_script_by_a_reload(fleet):
    fleet.variables["slingshot_settings"] = fleet.settings | {"hwcoll_max_addrs_per_job": 12}
    fleet.play()
    slurm_conf = fleet.main.path("/etc/slurm/slurm.conf")
    slurm_conf.write_text(slurm_conf.read_text() + "JobSubmitPlugins=lua\nLicenses=hwcoll:20\n")
    fleet.main.run("systemctl", "restart", "slurmctld")
    assert submit(fleet, "-N1")[0] == "(null)"
    assert submit(fleet, "-N2", "--hwcoll-addrs=12")[0] == "hwcoll:3"
    before = fleet.files(), fleet.daemon_pid()
    fleet.variables |= {"slingshot_min_nodes": 1, "slingshot_addrs_per_job": 6}

    assert fleet.play("--check").changes
    assert (fleet.files(), fleet.daemon_pid()) == before

    fleet.play()
    assert fleet.daemon_pid() == before[1]
    assert reserved_for_a_step(fleet) == 6
    assert fleet.login.path(PLUGSTACK).read_text() == SITE_LINES + line("min_nodes=1")
    assert submit(fleet, "-N1", "--hwcoll-addrs=12")[0] == "hwcoll:2"
    fleet.variables["slingshot_settings"] = fleet.settings


def test_a_restart_key_restarts_and_text_stays_text(fleet):
    pid = fleet.daemon_pid()
    odd = "/etc/a b#c\\#$(touch /d) 'é' %s\\"
    fleet.main.write(JOB_SUBMIT, SITE_SCRIPT)
    written = fleet.main.path(JOB_SUBMIT).stat().st_mtime
    play = fleet.play(
        slingshot_settings=fleet.settings
        | {"metrics_listen": "127.0.0.1:9825", "task_cacert": odd, "admin_comment": True},
        slingshot_rules=[{"Addrs": 9, "RuleName": "big", "Partition": ["gpu", "main"]}],
        slingshot_fm_files=fleet.fm_files | {"note": '{"a":  1}'},
        slingshot_plugin_arguments={"default": False},
        slingshot_daemon_user="slurm",
        slingshot_state_dir="/srv/slingshot",
        slingshot_listen_ip="127.0.0.1",
    )
    assert fleet.main.path("/srv/slingshot/history.db").exists()
    assert fleet.main.show("slurm-slingshot.socket", "Listen") == "127.0.0.1:6825 (Stream)"
    assert fleet.main.show("slurm-slingshot.socket", "ActiveState") == "active"
    assert fleet.daemon_pid() != pid
    assert fleet.main.run("ps", "-ouser=", fleet.daemon_pid()).stdout == "slurm\n"
    fleet.main.run("curl", "--fail", "http://127.0.0.1:9825/metrics")
    step = "srun", "-N1", "--hwcoll=require", "printenv", "FI_CXI_COLL_FABRIC_MGR_CACERT"
    assert fleet.login.run(*step).stdout == f"{odd}\n"
    assert reserved_for_a_step(fleet) == 9
    assert fleet.main.path(f"{AUTHDIR}/note").read_text() == '{"a":  1}'
    assert " default=off" in fleet.login.path(PLUGSTACK).read_text()

    script = fleet.main.path(JOB_SUBMIT)
    assert (script.read_text(), script.stat().st_mtime) == (SITE_SCRIPT, written)
    hook = 'dofile("/etc/slurm/hwcoll.lua").chain()'
    assert json.dumps(hook)[1:-1] in play.output
    script.write_text(SITE_SCRIPT + hook)
    assert submit(fleet, "-N1") == ["hwcoll:1", "site"]


@pytest.mark.parametrize(
    ("variables", "complaints"),
    [
        ({"slingshot_settings": {"fm_url": "https://fm", "fm_timout": 5}}, ["fm_timout"]),
        ({"slingshot_fm_files": {"passwd": "{{ vault_unset }}"}}, ["'vault_unset' is undefined"]),
        ({"slingshot_daemon_user": "slrum"}, ["invalid user"]),
        ({"slingshot_daemon_user": "alice", "slingshot_fm_files": {}}, ["Permission denied"]),
        ({"slingshot_addrs_per_job": 0}, ["jobs would get no addresses"]),
        ({"slingshot_plugin_arguments": {"timeout_ms": "3s"}}, ["timeout_ms=3s"]),
        ({"slingshot_packages": "/nonexistent"}, ["must have exactly one"]),
        ({"on_login": {"slingshot_min_nodes": 7}}, ["set them once"]),
        (
            {
                "slingshot_addrs_per_job": "4; os.exit()",
                "slingshot_settings": {"HWCOLL_NUM_NODES": 3, "task_cacert": "yes\nfm_verify=no"},
                "slingshot_plugin_arguments": {"default": "off\nrequired /x.so"},
                "slingshot_fm_files": {"../passwd": "x", "client-secret": 73914628},
                "slingshot_auth": "slurm",
                "slingshot_daemon_auth": "munge",
                "slingshot_listen_ip": "ctl1",
                "slingshot_state_dir": "/srv/a b",
            },
            [
                "Set slingshot_addrs_per_job to a whole number",
                "Add fm_url",
                "Write slingshot_listen_ip",
                "Write slingshot_state_dir",
                "Take HWCOLL_NUM_NODES out",
                "The value of task_cacert has",
                "which plugstack.conf cannot hold",
                "with no folder",
                "Put quotes round the content of client-secret",
                "must include slingshot_auth",
            ],
        ),
    ],
    ids=[
        "key",
        "vault",
        "user",
        "access",
        "no quota",
        "argument",
        "packages",
        "disagreement",
        "text",
    ],
)
def test_a_mistake_replaces_nothing(fleet, variables, complaints):
    before = fleet.files(), fleet.daemon_pid()
    output = fleet.play(check=False, **variables).output
    assert [complaint for complaint in complaints if complaint not in output] == []
    assert "73914628" not in output
    assert (fleet.files(), fleet.daemon_pid()) == before


def test_a_bad_certificate_replaces_nothing(fleet):
    before = fleet.files()
    broken = {"client.crt": "broken"}
    play = fleet.play("-vvv", check=False, slingshot_fm_files=fleet.fm_files | broken)
    assert "fm_mtls_cert" in play.output.rpartition("fatal: [main]")[2]
    assert fleet.files() == before
    assert_no_secret(fleet, play)
    assert not fleet.main.run("find", "/tmp", "-name", "client-secret").stdout


def test_no_node_changes_while_the_daemons_host_is_unreachable(fleet):
    before = fleet.files()
    play = fleet.play(check=False, on_main={"ansible_host": "gone"}, slingshot_min_nodes=5)
    assert "No host of slingshot_daemons could be set up" in play.output
    assert fleet.files() == before


def test_a_line_in_an_included_file_is_not_doubled(fleet):
    included = "/etc/slurm/plugstack.d/old.conf"
    fleet.login.write(included, line("min_nodes=9"))
    output = fleet.play(check=False).output
    fleet.login.path(included).unlink()
    assert f"{included}:1" in output


def newer_packages(folder, plugin=None):
    """The packages under a higher version, with other bytes for the plugin if those are given."""
    for deb in current_debs().iterdir():
        root = folder / deb.stem
        run("dpkg-deb", "--raw-extract", deb, root)
        run("sed", "-i", "/^Version:/s/-1$/-2/", root / "DEBIAN/control")
        if plugin and "plugin" in deb.name:
            (root / PLUGIN.lstrip("/")).write_bytes(plugin)
        run("dpkg-deb", "-Znone", "--build", root, folder)
    return str(folder)


def plugin_versions(fleet):
    query = "dpkg-query", "-Wf${Version}", "slurm-slingshot-plugin"
    return {host.run(*query).stdout for host in (fleet.main, fleet.login)}


def test_a_plugin_that_slurm_cannot_load_does_not_replace_a_working_one(fleet, tmp_path):
    before = plugin_versions(fleet), fleet.daemon_pid()
    play = fleet.play(check=False, slingshot_packages=newer_packages(tmp_path, b"not a library"))
    assert "cannot load the plugin" in play.output
    assert (plugin_versions(fleet), fleet.daemon_pid()) == before


def test_an_upgrade_goes_from_daemons_to_compute_to_login_nodes(fleet, tmp_path):
    pid = fleet.daemon_pid()
    fleet.variables["slingshot_packages"] = newer_packages(tmp_path)
    tasks = fleet.play(slingshot_verify=True).output.split("Install the .deb file]")[1:]
    changed = [re.findall(r"changed: \[(\w+)", task.partition("TASK [")[0]) for task in tasks]
    assert changed == [["main"], ["main"], ["login"]]
    (version,) = plugin_versions(fleet)
    assert version.endswith("-2")
    assert fleet.daemon_pid() not in (pid, "0")


def test_auth_slurm_and_another_port_on_a_configless_cluster(fleet):
    """Only the files and the daemon: this Slurm has no auth/slurm for a step to use."""
    on_login = fleet.login.path(PLUGSTACK).read_text()
    auth = {"slingshot_auth": "slurm", "slingshot_daemon_auth": "slurm,munge"}
    fleet.variables |= auth | {"slingshot_configless": True, "slingshot_port": 6826}
    fleet.play()
    listeners = fleet.main.run("ss", "-Hltnp", "sport = 6825 or sport = 6826").stdout
    assert (":6826" in listeners, "systemd" in listeners, ":6825" in listeners) == (1, 1, 0)
    assert "auth=slurm,munge\n" in fleet.main.path(CONF).read_text()
    assert fleet.main.path(PLUGSTACK).read_text().endswith(line("min_nodes=1 auth=slurm", 6826))
    assert fleet.login.path(PLUGSTACK).read_text() == on_login
    log = "journalctl", "--unit=slurmctld"
    wait_for(lambda: "econfigur" in fleet.main.run(*log).stdout, "slurmctld to reconfigure")


def test_replaced_code_restarts_and_a_failed_verify_fails_the_run(fleet):
    pid = fleet.daemon_pid()
    # This keeps the package from restarting the daemon itself.
    fleet.main.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", mode=0o755)
    fleet.main.run("dpkg", "--install", "/var/lib/slurm-slingshot-ansible/slurm-slingshot.deb")
    assert fleet.daemon_pid() == pid
    play = fleet.play(
        check=False, slingshot_verify=True, slingshot_verify_arguments=["--partition", "$HOME"]
    )
    assert fleet.daemon_pid() not in (pid, "0")
    assert play.changes == 1
    assert "$HOME" in play.output.partition("Verify with a real step]")[2]
