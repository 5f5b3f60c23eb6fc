"""`doctor`'s check of the switch plugin."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from slingshot.admin.doctor import switch
from slingshot.admin.findings import run_check
from slingshot.slurm.conf import SlurmConf


@pytest.fixture
def examine(monkeypatch):
    """Each of `copies` is the version of the plugin in one folder of PluginDir."""

    def run(*copies, selected=True, installed="24.11.5", wrapped=False, mode=0o755, **settings):
        monkeypatch.setattr(switch, "installed_slurm_version", lambda: installed)
        folders = [Path(root, str(number)) for number in range(len(copies) + 1)]
        for folder in folders:
            folder.mkdir()
            folder.chmod(0o755)
        for folder, version in zip(folders[1:], copies, strict=True):
            plugin = folder / "switch_slingshot_hwcoll.so"
            plugin.write_bytes(f"\x7fELF slingshot-switch-built-for-slurm={version}\0".encode())
            plugin.chmod(mode)
        if wrapped:
            (folders[0] / "switch_hpe_slingshot.so").touch()
        settings["plugindir"] = ":".join(map(str, folders))
        settings["switchtype"] = "switch/slingshot_hwcoll" if selected else "switch/hpe_slingshot"
        facts = SimpleNamespace(slurm_settings=lambda: SlurmConf(settings))
        (finding,) = run_check(lambda: switch.check_switch(facts), "plugin.switch")
        return f"{finding.status}: {finding.detail}; {finding.remedy}"

    with tempfile.TemporaryDirectory(dir="/tmp") as root:  # every user may enter /tmp
        Path(root).chmod(0o755)
        yield run


@pytest.mark.parametrize(
    ("copies", "site", "status", "words"),
    [
        ([], {"selected": False}, "ok", "is not used"),
        ([], {}, "failure", "has no switch_slingshot_hwcoll.so"),
        (["24.11.5"], {"wrapped": True}, "ok", "it wraps switch/hpe_slingshot"),
        (["24.11.5"], {"switchparameters": "vnis=1-9"}, "warning", "jobs get no VNIs"),
        (["24.11.5"], {"selected": False}, "info", "SwitchType does not name"),
        (["24.11.5"], {"mode": 0o700}, "failure", "chmod o+r"),
        (["24.11.4"], {}, "failure", "built for Slurm 24.11.4, not exactly 24.11.5"),
        (["24.11.4"], {"selected": False}, "warning", "delete it, or rebuild"),
        (["24.11.4", "24.11.5"], {}, "warning", "/1/switch_slingshot_hwcoll.so was built"),
        (["26.05.5"], {"installed": "26.11.0"}, "failure", "cannot be built for Slurm 26.11"),
        ([""], {}, "failure", "is not a build of this plugin"),
    ],
)
def test_finding(examine, copies, site, status, words):
    said = examine(*copies, **site)
    assert said.startswith(f"{status}: ")
    assert words in said


def test_an_empty_part_of_plugindir_is_not_the_working_folder(monkeypatch, tmp_path):
    (tmp_path / "switch_slingshot_hwcoll.so").touch()
    monkeypatch.chdir(tmp_path)
    settings = SlurmConf(plugindir="/nonexistent:", switchtype="switch/slingshot_hwcoll")
    facts = SimpleNamespace(slurm_settings=lambda: settings)
    (finding,) = run_check(lambda: switch.check_switch(facts), "plugin.switch")
    assert "has no switch_slingshot_hwcoll.so" in finding.detail
