"""What can be checked of the role without a host."""

import json
import re
import shutil

from slingshot.config.settings import RESTART_KEYS
from tests.ansible_role.fleet import ANSIBLE, run_tool
from tests.support.installed import CHECKOUT

ROLE = ANSIBLE / "roles/slurm_slingshot"


def test_ansible_lint_passes(tmp_path):
    # In a copy, because it leaves a cache beside the sources.
    shutil.copytree(ANSIBLE, tmp_path, dirs_exist_ok=True)
    result = run_tool("ansible-lint", "--offline", "--strict", home=tmp_path)
    assert result.returncode == 0, result.stdout


def test_the_sample_inventory_has_the_playbooks_groups(tmp_path):
    listing = "--inventory", ANSIBLE / "inventory.yml", "--list"
    groups = json.loads(run_tool("ansible-inventory", *listing, home=tmp_path).stdout)
    wanted = re.search(r"hosts: (.*)", (ANSIBLE / "site.yml").read_text())[1].split(":")
    assert all(groups[name]["hosts"] for name in wanted)


def test_the_role_knows_the_keys_that_need_a_restart():
    listing = re.search(r"restart_keys:\n((?:  - .*\n)+)", (ROLE / "vars/main.yml").read_text())
    assert set(re.findall(r"\w+", listing[1])) == set(RESTART_KEYS)


def test_the_manual_names_every_variable():
    variables = re.findall(r"(?m)^(\w+):", (ROLE / "defaults/main.yml").read_text())
    manual = (CHECKOUT / "docs/ansible.md").read_text()
    assert variables
    assert [name for name in variables if f"`{name}`" not in manual] == []
