"""Follows docs/install.md from top to bottom, block by block, on a host with nothing of ours.

Slurm's own plugin is only a line of slurm.conf here. tests/stock has the real one.
"""

import json
import re
import sys

import pytest

from tests.support.installed import CHECKOUT, run, run_online
from tests.support.rig import Rig
from tests.support.systemd import Host
from tests.support.waiting import wait_for

NODES = ["n1", "n2", "n3"]
# A block whose first line has one of these words is for that kind of site alone.
KINDS = "with packages", "with pip", "beside slurm's own plugin", "without slurm's own plugin"
FM_URL = "https://fm.example.org/apis/fabric-manager"
# The examples' values, and this cluster's.
SIZES = {
    "nodes=4": "nodes=2",
    "-N4": "-N2",
    "job=3": "job=1",
    "nodes=64": "nodes=3",
    "job=15": "job=2",
}
# This host is several nodes, and Debian's unit runs one.
ALL_SLURMDS = f"""\
[Service]
Type=oneshot
ExecStart=systemctl restart {" ".join(f"slurmd@{node}" for node in NODES)}
"""


def blocks_for(*kinds):
    """Each block's language and text, up to the reference sections."""
    page = (CHECKOUT / "docs/install.md").read_text().partition("\n## Upgrading\n")[0]
    for language, text in re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", page):
        if all(kind in kinds for kind in KINDS if kind in text.splitlines()[0].lower()):
            yield language, text


class Administrator:
    """Types into one shell, whose variables last from block to block."""

    def __init__(self, host, values):
        self.host, self.values, self.output = host, values, ""
        host.write("/root/shell", "cd /root/source; umask 077\n")

    def follow(self, language, text):
        for example, ours in self.values.items():
            text = text.replace(example, ours)
        {"sh": self.type, "ini": self._edit}[language](text)

    def type(self, text):
        keep = (
            '{ export -p; declare -p PREFIX ${LINE+LINE}; umask -p; echo cd "$PWD"; } >/root/shell'
        )
        result = self.host.run("bash", "-exc", f". /root/shell\n{text}\n{keep}", timeout=900)
        self.output += result.stdout
        if "restart slurm" in text:
            wait_for(self._nodes_are_back, "the nodes to register", 90)
        return result.stdout

    def _nodes_are_back(self):
        shown = self.host.run("scontrol", "show", "nodes", check=False).stdout
        return shown.count("State=IDLE ") == len(NODES) and "SlurmdStartTime=None" not in shown

    def _edit(self, text):
        heading, *settings = text.splitlines()
        file = re.fullmatch(r"# (/[^,]+).*", heading)[1]
        path, keys = self.host.path(file), tuple(f"{one.partition('=')[0]}=" for one in settings)
        lines = path.read_text().splitlines() if path.exists() else []
        kept = [line for line in lines if not line.startswith(keys)]
        self.host.write(file, "\n".join([*kept, *settings, ""]))


@pytest.fixture(scope="module")
def supplies(tmp_path_factory):
    """The source, and every wheel that building it fetches, as the host reaches no index."""
    folder = tmp_path_factory.mktemp("supplies")
    (folder / "source").mkdir()
    listing = "git ls-files -zco --exclude-standard"
    run("sh", "-c", f"{listing} | tar -c --null -T- | tar -xC {folder}/source", cwd=CHECKOUT)
    pins = f"--requirement={CHECKOUT}/packaging/requirements.txt"
    run_online(sys.executable, "-m", "pip", "wheel", "-w", folder / "wheels", pins)
    return folder


def prepare(host, fm, supplies, is_beside_stock):
    for name in "source", "wheels":
        host.copy_in(supplies / name, "/root")
    host.write("/etc/pip.conf", "[global]\nno-index = yes\nfind-links = /root/wheels\n")
    host.write("/etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";\n')
    host.write("/etc/systemd/system/slurmd.service", ALL_SLURMDS)
    settings = host.settings_for(fm)
    host.run("mv", settings["fm_authdir"], "/etc/wlm-client-auth")
    host.run("mv", settings["fm_mtls_ca"], "/etc/slurm/fm-ca.pem")
    stock = f"SwitchParameters=fm_url={settings['fm_url']},fm_auth=OAUTH,"
    stock += "hwcoll_num_nodes=3,hwcoll_addrs_per_job=2\n"
    host.start_slurm(NODES, stock if is_beside_stock else "")
    return settings["fm_url"]


def files_of(host):
    folders = "/etc", "/opt", "/usr", "/var/lib", "/run/lock"
    return set(host.run("find", *folders, "-ipath", "*slingshot*").stdout.splitlines())


@pytest.mark.parametrize(
    ("route", "site", "prefix"),
    [(KINDS[0], KINDS[2], "/usr"), (KINDS[1], KINDS[3], "/opt/slingshot")],
    ids=["packages-beside-stock", "pip-alone"],
)
def test_the_page_installs_tries_switches_goes_back_and_removes(supplies, route, site, prefix):
    with Rig() as rig, Host(can_build=True) as host:
        fm = rig.simulator(auth="OAUTH", mtls=False)
        url = prepare(host, fm, supplies, site == KINDS[2])
        before = files_of(host)
        values = {FM_URL: url, "ctl1": "node", "/usr/lib/": f"{prefix}/lib/", **SIZES}
        administrator = Administrator(host, values)
        for language, text in blocks_for(route, site):
            if "/spank_slingshot/d" in text:
                # The worst moment to remove it.
                administrator.type("slingshot-admin pause --reason cables")
            administrator.follow(language, text)
            if "install -m 644" in text and "/etc/cron.d" in text:
                stages = json.loads(administrator.type("slingshot-admin verify --json"))["checks"]
                assert {one["id"]: one["status"] for one in stages}["end_hint"] == "ok"

        line = f"optional {prefix}/lib/slurm-slingshot/spank_slingshot.so server=node:6825"
        assert f"{line} min_nodes=2\n" in administrator.output
        assert re.search(r"(?m)^(prod-\d+)\n\1$", administrator.output)
        assert (fm.jobs(), files_of(host)) == ({}, before)
        assert "slingshot" not in host.run("sh", "-c", "cat /etc/slurm/*.conf").stdout
        job = host.run("srun", "-N3", "true", user="alice")
        assert job.stderr == ""
