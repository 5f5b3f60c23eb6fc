"""A cluster that the last release's role and packages set up."""

from tests.ansible_role.fleet import ANSIBLE, submit
from tests.support.installed import CHECKOUT, run
from tests.support.packages import RELEASE, released_debs
from tests.support.systemd import CONF

SHIPPED = (CHECKOUT / "slurm-conf/job_submit.lua").read_text()


def test_it_converges(fleet, tmp_path):
    run("git", "archive", "--output", tmp_path / "role.tar", RELEASE, "ansible", cwd=CHECKOUT)
    run("tar", "-xf", "role.tar", cwd=tmp_path)
    fleet.source = tmp_path / "ansible"
    fleet.variables["slingshot_lua_package"] = "lua5.1"
    fleet.play(slingshot_packages=str(released_debs()), slingshot_verify=False)
    with fleet.main.path("/etc/slurm/slurm.conf").open("a") as slurm_conf:
        slurm_conf.write("JobSubmitPlugins=lua\nLicenses=hwcoll:20\n")
    fleet.main.run("systemctl", "restart", "slurmctld")
    assert submit(fleet, "-N1")[0] == "(null)"

    fleet.source = ANSIBLE
    fleet.variables |= {"slingshot_min_nodes": 1, "slingshot_verify": False}
    fleet.play()
    assert fleet.main.path("/etc/slurm/hwcoll.lua").read_text() == SHIPPED
    assert submit(fleet, "-N1")[0] == "hwcoll:1"
    fleet.main.step()
    assert fleet.play().changes == 0


def test_a_controller_with_no_daemon_gets_the_scripts_settings(fleet):
    fleet.groups_of_main.remove("controllers")
    fleet.play("--limit=login")
    assert fleet.login.path(CONF).read_text() == fleet.main.path(CONF).read_text()
    assert fleet.login.path("/etc/slurm/hwcoll.lua").read_text() == SHIPPED
