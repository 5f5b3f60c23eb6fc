"""An aarch64 node, emulated by qemu-user, beside an x86 node, controller and daemon."""

import json
import os
from contextlib import closing

import pytest

from slingshot.admin.remedies import BUILD_FOR_EACH
from slingshot.model import VARIABLES
from slingshot.slurm.plugstack import PLUGIN
from tests.support.daemon import admin
from tests.support.debian import unpacked
from tests.support.doctor import Report
from tests.support.imaged import ImagedCluster
from tests.support.site import Site, tasks_in, write_script
from tests.support.users import USER
from tests.support.waiting import wait_for

NAME, STEP, TOKEN = VARIABLES[:3]
ARM = "n1"  # the first node, so it runs the batch scripts
CROSS = {"CC": "aarch64-linux-gnu-gcc", "CFLAGS": "-Werror"}
# Without binfmt_misc the kernel cannot start these, so each is covered by a script that calls qemu.
EMULATED = "/usr/sbin/slurmd", "/usr/sbin/slurmstepd", "/usr/bin/srun", "/bin/uname"
WRONG = "is built for x86_64, not aarch64"


class MixedCluster(ImagedCluster):
    def __init__(self, *arguments, arm_root, arm_plugin):
        super().__init__(*arguments, nodes=2, extra_conf=["MessageTimeout=30"])
        self._arm_root, self.arm_plugin = arm_root, arm_plugin

    def boot_commands(self, node):
        commands = super().boot_commands(node)
        for program in EMULATED if node == ARM else ():
            # Debian has the daemons under other names, and links to them when it installs.
            binary = f"{self._arm_root}{program}{'-wlm' if '/sbin/' in program else ''}"
            script = f'#!/bin/sh\nexec qemu-aarch64 -L {self._arm_root} {binary} "$@"\n'
            wrapper = write_script(self.directory / f"arm-{os.path.basename(program)}", script)
            commands.append(f"mount --bind {wrapper} {program}")
        return commands

    def reimage(self):
        super().reimage()
        self.put(ARM, PLUGIN, self.arm_plugin)


@pytest.fixture(scope="module")
def cluster(make_public_dir, munged, plugin_dir):
    assert os.uname().machine == "x86_64", "these tests need an x86 machine"
    root = unpacked("slurmd", "slurm-client", "coreutils", architecture="arm64")
    built = make_public_dir()
    result = admin("build-plugin", built, env=os.environ | CROSS, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    arm = {"arm_root": root, "arm_plugin": (built / PLUGIN).read_bytes()}
    with MixedCluster(make_public_dir(), munged, plugin_dir, **arm) as cluster:
        yield cluster


@pytest.fixture
def site(cluster, public_dir, pki):
    cluster.reimage()
    with closing(Site(cluster, public_dir, pki)) as site:
        site.start_daemon()
        yield site


def check_step(site, job, output, step):
    """The step's tasks ran on both architectures and agree, and its address is freed."""
    name = f"prod-{job}"
    (on_arm,), (on_x86,) = tasks_in(output, "aarch64"), tasks_in(output, "x86_64")
    assert on_arm == on_x86
    assert set(on_arm) == set(VARIABLES)
    token = site.sim.jobs()[name]["sessionToken"]
    assert (on_arm[NAME], on_arm[STEP], on_arm[TOKEN]) == (name, step, token)
    release = "PATCH", name, {"jobSteps": {step: None}}
    wait_for(lambda: release in site.writes() and not site.held_steps(job), "the step's release")


def test_steps_from_either_srun_agree_on_both_nodes_and_are_released(site):
    task = site.join, "sh", "-c", f"{site.show_env} $(uname -m)"
    script = f"uname -m; srun {site.shell(*task)}; echo ended $?; exec sleep 600"
    job = site.submit(script, "-N2", "--hwcoll=require", user=USER)
    wait_for(lambda: "ended" in site.output(job), "the Arm srun to end", 120)
    first, *tasks, last = site.output(job).splitlines()
    assert (first, len(tasks), last) == ("aarch64", 2, "ended 0"), site.output(job)
    check_step(site, job, site.output(job), "0")

    check_step(site, job, site.step(job, "--hwcoll=require", *task, user=USER).stdout, "1")
    site.run("scancel", job)
    site.wait_until_tidy()


def test_the_arm_srun_fails_a_required_step_with_the_cause(site):
    site.daemons[0].stop()
    job = site.submit(f"srun {site.show_env}", "-N2", "--hwcoll=require", "--hwcoll-wait=0")
    site.wait_for_state(job, "FAILED")
    assert "cannot connect: Connection refused" in site.output(job)
    assert not tasks_in(site.output(job))


def verify(site, *options):
    result = site.admin("verify", "--json", *options, timeout=600)
    checks = json.loads(result.stdout)["checks"]
    return result.returncode, [c for c in checks if c["status"] in ("warning", "failure")]


def test_verify_passes_with_a_build_for_each(site):
    assert verify(site, "--all-nodes") == (0, [])


@pytest.mark.parametrize(
    ("options", "check"), [((), "plugins"), (["--all-nodes"], "nodes.missing")]
)
def test_verify_names_the_x86_plugin_on_the_arm_node(site, options, check):
    plugin = site.cluster.image / PLUGIN
    site.cluster.put(ARM, PLUGIN, plugin.read_bytes())
    status, (finding,) = verify(site, *options)
    assert (status, finding["id"], finding["remedy"]) == (1, check, BUILD_FOR_EACH)
    assert finding["detail"] == f"{plugin} {WRONG} on 1 node: {ARM}"


def test_doctor_names_the_arm_plugin_on_the_controller(site, public_dir):
    (plugin := public_dir / PLUGIN).write_bytes(site.cluster.arm_plugin)
    plugin.chmod(0o755)
    line = site.cluster.plugstack.read_text()
    site.cluster.set_plugstack(line.replace(str(site.cluster.image), str(public_dir)))
    result = site.admin("doctor", "--json")
    report = Report(result.returncode, result.stdout)
    assert (report.status, report.problems["plugin.release"]) == (1, "failure")
    said = f"{plugin} is built for aarch64, not x86_64 {BUILD_FOR_EACH}"
    assert report.text("plugin.release") == said


def test_install_refuses_a_cross_compiler_and_writes_nothing(site, tmp_path):
    result = site.admin("install", "--prefix", tmp_path, env=CROSS, timeout=600)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "slingshot-admin would be built for aarch64, not x86_64" in result.stderr
    assert "use build-plugin" in result.stderr
