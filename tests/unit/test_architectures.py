"""A plugin of another architecture is named as such, which the loader's own error does not do."""

import os
from functools import partial
from types import SimpleNamespace

import pytest

from slingshot.admin.doctor import plugin, switch
from slingshot.admin.findings import run_check
from slingshot.admin.remedies import BUILD_FOR_EACH
from slingshot.admin.verify.plugins import Kind, Reference, plugin_faults
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.plugstack import SWITCH_PLUGIN, PluginSettings
from slingshot.slurm.versions import wrong_architecture
from tests.support.verify import run_task

HOST = os.uname().machine
OTHER = "x86_64" if HOST == "aarch64" else "aarch64"
MARKS = b"slingshot-built-for-slurm=24.11\0slingshot-switch-built-for-slurm=24.11.5\0"


def header(machine):
    number = {"x86_64": 62, "aarch64": 183, "ppc64le": 21}[machine]
    return b"\x7fELF".ljust(18, b"\0") + number.to_bytes(2, "little")


@pytest.fixture
def foreign(tmp_path):
    (path := tmp_path / SWITCH_PLUGIN).write_bytes(header(OTHER) + MARKS)
    return path


@pytest.mark.parametrize(
    ("binary", "host", "said"),
    [
        (header("x86_64"), "aarch64", "built for x86_64, not aarch64"),
        (header("aarch64"), "x86_64", "built for aarch64, not x86_64"),
        (header("aarch64"), "aarch64", None),
        (header("ppc64le"), "ppc64le", None),
        (b"#!/bin/sh " + header("x86_64")[10:], "aarch64", None),
        (b"\x7fELF", "aarch64", None),
    ],
)
def test_only_a_sure_difference_is_named(binary, host, said):
    assert wrong_architecture(binary, host) == said


def test_verify_names_it(foreign):
    (fault,) = plugin_faults(run_task(foreign), Reference(foreign, PluginSettings()), "24.11.5")
    detail = f"{foreign} is built for {OTHER}, not {HOST}"
    assert (fault.kind, fault.detail, fault.remedy) == (Kind.MISSING, detail, BUILD_FOR_EACH)


def test_doctor_names_it_for_both_plugins(foreign, monkeypatch):
    monkeypatch.setattr(plugin, "installed_slurm_release", lambda: "24.11")
    monkeypatch.setattr(switch, "installed_slurm_version", lambda: "24.11.5")
    monkeypatch.setattr(switch, "how_to_open", lambda path: None)
    settings = SlurmConf(plugindir=str(foreign.parent), switchtype=switch.SWITCH_TYPE)
    line = SimpleNamespace(path=foreign)
    facts = SimpleNamespace(plugin_line=lambda: line, slurm_settings=lambda: settings)
    for check in plugin.check_release, switch.check_switch:
        (finding,) = run_check(partial(check, facts), "plugin")
        assert finding.status == "failure"
        assert finding.detail.startswith(f"{foreign} is built for {OTHER}, not {HOST}")
        assert finding.remedy.startswith(BUILD_FOR_EACH)
