"""The parts of `verify` that need no cluster."""

from pathlib import Path

import pytest

from slingshot import VARIABLES
from slingshot.admin import remedies
from slingshot.admin.install.manifest import MANIFEST
from slingshot.admin.verify import survey
from slingshot.admin.verify.job import _step_failure
from slingshot.admin.verify.plugins import Kind, Reference, plugin_faults
from slingshot.admin.verify.signals import Signals
from slingshot.admin.verify.task import Task
from slingshot.admin.verify.variables import check_variables
from slingshot.errors import SlingshotError, SlurmError
from slingshot.model import Grant
from slingshot.slurm.nodes import Node
from slingshot.slurm.plugstack import PLUGIN, PluginSettings
from tests.support.verify import run_task


def test_a_ca_counts_as_readable_only_if_every_user_can_reach_it(public_dir):
    folder, real = public_dir / "the CAs", public_dir / "real/ca.pem"
    for path in folder, real.parent:
        path.mkdir()
        path.chmod(0o755)
    assert run_task(cacert=folder).cacert_unreadable
    (folder / "0123abcd.0").symlink_to(real)
    assert run_task(cacert=folder).cacert_unreadable
    real.touch()
    real.chmod(0o644)
    assert not any(run_task(cacert=ca).cacert_unreadable for ca in (folder, real, "yes", ""))
    for path, mode in (real, 0o640), (real.parent, 0o750):
        path.chmod(mode)
        assert all(run_task(cacert=ca).cacert_unreadable for ca in (folder, real))
        path.chmod(0o755)


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        (b"\x7fELF\0slingshot-built-for-slurm=24.11\0", Kind.MISSING, "Slurm does not load it"),
        (b"", Kind.MISSING, "not this plugin"),
    ],
)
def test_a_plugin_that_says_nothing_is_judged_by_its_file(tmp_path, content, kind, words):
    path = tmp_path / PLUGIN
    path.write_bytes(content)
    (fault,) = plugin_faults(run_task(path), Reference(path, PluginSettings()), "24.11.5")
    assert (fault.kind, words in fault.detail) == (kind, True)


def test_one_trouble_is_said_once():
    grant = Grant(name="prod-1", step="0", token="t", url="https://fm", addrs=4, min_nodes=2)
    with pytest.raises(SlingshotError) as error:
        check_variables([run_task()], grant)
    assert error.value.problem == "none of the variables is set on n1"
    assert _step_failure("failed", "error: no luck\n" * 6).problem == "srun failed: error: no luck"


def test_ten_thousand_nodes_take_few_jobs_one_at_a_time_even_if_slurm_falters(monkeypatch):
    states = [("IDLE",)] * 7 + [
        ("ALLOCATED",),
        ("DOWN", "NOT_RESPONDING"),
        ("IDLE", "POWERED_DOWN"),
    ]
    names = [f"x{number}n0" for number in range(10_000)]
    nodes = {n: Node(n, states[i % 10], frozenset(["main"]), "") for i, n in enumerate(names)}
    live, sizes = set(), []

    class FakeJob:
        def __init__(self, *_, **__):
            pass

        def submit(self, placement, shun, *_):
            assert not live
            live.update(nodes.keys() - shun)
            sizes.append(len(live))

        def wait_until_running(self, *_):
            if len(sizes) == 3:
                raise SlurmError("slurmctld is restarting")

        def nodes(self):
            return list(live)

        def run_step(self, group, timeout):
            return [
                Task(name, "0", False, [], None, {}, "", "", dict.fromkeys(VARIABLES, ""))
                for name in group
            ]

        cancel = live.clear

    monkeypatch.setattr(survey, "Job", FakeJob)
    monkeypatch.setattr(survey, "list_nodes", nodes.copy)
    monkeypatch.setattr(survey, "open_partitions", lambda: {"main": None})
    it = survey.Survey(None, {})
    with Signals() as signals:
        it.run([], signals, 0.01, 60, lambda *_: None)
    assert (len(it.tasks), len(sizes), max(sizes), live) == (7000, 15, survey.NODES_PER_JOB, set())
    unchecked = {reason: len(names) for reason, names in it.unchecked().items()}
    assert unchecked == {"allocated": 1000, "down": 1000, "powered down": 1000}


def test_each_kind_of_installation_gets_its_own_remedy(tmp_path, monkeypatch):
    plugin = tmp_path / "lib/slurm-slingshot" / PLUGIN
    assert f"build-plugin {plugin.parent}" in remedies.how_to_get_plugin(plugin)
    assert "pip install" in remedies.how_to_get_module("aiohttp")

    monkeypatch.setattr(remedies, "PACKAGED", plugin.parent)
    monkeypatch.setattr(remedies, "_OUR_LIBRARY", plugin.parent / "python/slingshot")
    for path in plugin, Path("/nonexistent", PLUGIN):
        assert remedies.how_to_get_plugin(path).startswith("install the package")
    assert "slingshot-admin" not in remedies.how_to_list_plugin()
    assert "the packages leave out" in remedies.how_to_get_module("aiohttp")
    assert "slurm-slingshot again" in remedies.how_to_get_module("rich.table")
    assert "on SLES, the package python3" in remedies.how_to_get_module("sqlite3")

    (tmp_path / MANIFEST).parent.mkdir(parents=True)
    (tmp_path / MANIFEST).touch()
    assert f"install --prefix {tmp_path}`" in remedies.how_to_get_plugin(plugin)
