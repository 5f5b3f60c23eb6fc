"""switch/slingshot_hwcoll round the real switch/hpe_slingshot, with no epilog and no sweep."""

import pytest

from slingshot.admin.install.build import build_plugin
from tests.support.stock import VNIS, Wrapped, vni_and_grant
from tests.support.switch import SANITIZE, SanitizedSwitchCluster
from tests.support.waiting import wait_for

FEW_VNIS = VNIS[:4]


class Sanitized(SanitizedSwitchCluster, Wrapped):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        # Tasks inherit the sanitizers' library from srun, and Debian 12's curl hangs with it.
        self.join.write_text(self.join.read_text().replace("\n", "\nunset LD_PRELOAD\n", 1))


@pytest.fixture(scope="module", params=[Wrapped, Sanitized], ids=["optimised", "sanitized"])
def build(request, stock_rig):
    plugins = stock_rig.folder()
    with pytest.MonkeyPatch.context() as patch:
        if request.param is Sanitized:
            patch.setenv("CFLAGS", SANITIZE)
        build_plugin(plugins, switch=True)
    return {"kind": request.param, "plugins": plugins}


@pytest.fixture(params=[False, True], ids=["plain", "stepmgr"])
def site(request, make_stock_site, build):
    parameters = f"vnis={FEW_VNIS[0]}-{FEW_VNIS[-1]}"
    site = make_stock_site(stepmgr=request.param, parameters=parameters, **build)
    site.start_daemon(cleanup_period=3600)
    yield site
    assert not isinstance(site.cluster, Sanitized) or site.cluster.sanitizer_reports() == ""


def test_a_killed_step_gives_back_its_address_and_its_service(site):
    job = site.allocate()
    _, grant = vni_and_grant(site.step(job).stdout)
    assert grant["FI_CXI_COLL_MCAST_TOKEN"] == site.sim.jobs()[f"prod-{job}"]["sessionToken"]

    srun, _ = site.start_holding_step(job)
    wait_for(lambda: len(site.cluster.open_vnis()) == 2, "a service on each node")
    srun.kill()
    wait_for(lambda: not site.held_steps(job), "the step's address to be free")
    wait_for(lambda: not site.cluster.open_vnis(), "the NIC's services to be closed")
    site.run("scancel", job)
    site.wait_until_tidy()


def test_vnis_are_used_again_but_not_that_of_a_step_which_outlived_a_restart(site):
    site.start_holding_step(site.allocate())
    wait_for(lambda: len(site.cluster.open_vnis()) == 2, "a service on each node")
    (taken,) = set(site.cluster.open_vnis())
    site.cluster.restart_controller()
    for _ in range(len(FEW_VNIS) + 1):
        vni, grant = vni_and_grant(site.run("srun", "-N2", site.show_env).stdout)
        assert vni in set(FEW_VNIS) - {taken}
        # srun exits before Slurm has the VNI back, and there are few to spare.
        site.wait_for_state(grant["FI_CXI_COLL_JOB_ID"].removeprefix("prod-"), "COMPLETED")


@pytest.mark.parametrize("allocation", [["-N4"], ["-N2", ":", "-N2"]], ids=["step", "job"])
def test_all_components_of_a_step_get_one_vni_and_one_grant(site, allocation):
    job = site.submit(f"srun -N2 {site.show_env} : -N2 {site.show_env}", *allocation)
    wait_for(lambda: site.output(job).count("TASK ") == 4, "the tasks' output", 60)
    _, grant = vni_and_grant(site.output(job), tasks=4)
    assert grant["FI_CXI_COLL_JOB_ID"] == f"prod-{job}"
    site.wait_until_tidy()
