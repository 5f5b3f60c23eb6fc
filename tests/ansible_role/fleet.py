"""Runs the sample playbook with real ansible-core, on two booted trees."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.installed import CHECKOUT
from tests.support.packages import current_debs

ANSIBLE = CHECKOUT / "ansible"
TOOLS = Path(os.environ.get("ANSIBLE_TOOLS", CHECKOUT / ".venv/ansible/bin"))
AUTHDIR = "/etc/wlm-client-auth"


def run_tool(name, *arguments, home, **variables):
    env = {
        "PATH": f"{TOOLS}:/usr/bin:/bin",
        "HOME": str(home),
        "ANSIBLE_HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONWARNINGS": "ignore",  # those of Ansible's libraries
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return subprocess.run(
        [TOOLS / name, *arguments],
        cwd=home,
        env=env | variables,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


class Play(NamedTuple):
    output: str

    @property
    def changes(self):
        counts = re.findall(r"(?m)^\w+ +: ok=\d+ +changed=(\d+)", self.output)
        assert counts, self.output
        return sum(map(int, counts))


class Fleet:
    """`main` is the controller, the daemon's host and both compute nodes. `login` has only srun."""

    def __init__(self, main, login, sim, folder):
        self.main, self.login, self.sim, self._folder = main, login, sim, folder
        self.source, self.groups_of_main = ANSIBLE, ["daemons", "controllers", "compute"]
        self._plays = itertools.count(1)
        settings = sim.settings()
        files = [*Path(settings.pop("fm_authdir")).iterdir()]
        certificates = {key: Path(value) for key, value in settings.items() if value[0] == "/"}
        files += certificates.values()
        self.fm_files = {file.name: file.read_text() for file in files}
        self.settings = settings | {
            key: f"{AUTHDIR}/{file.name}" for key, file in certificates.items()
        }
        # Tests change these for good, or pass others to one `play`.
        self.variables = {
            "slingshot_packages": str(current_debs()),
            "slingshot_min_nodes": 2,
            "slingshot_addrs_per_job": 4,
            "slingshot_servers": ["127.0.0.1"],
            "slingshot_settings": self.settings,
            "slingshot_fm_files": self.fm_files,
        }

    def play(self, *arguments, check=True, on_main=None, on_login=None, **variables):
        main = {"hosts": {"main": {"ansible_host": str(self.main.pid), **(on_main or {})}}}
        login = {"hosts": {"login": {"ansible_host": str(self.login.pid), **(on_login or {})}}}
        connection = {
            "ansible_connection": "tree",
            "ansible_user": "root",
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        inventory = {
            "all": {"vars": connection | self.variables | variables},
            "slingshot_login": login,
            **{f"slingshot_{group}": main for group in self.groups_of_main},
        }
        if "controllers" not in self.groups_of_main:
            inventory["slingshot_controllers"] = login
        (self._folder / "inventory.yml").write_text(json.dumps(inventory, indent=1))
        result = run_tool(
            "ansible-playbook",
            *("--inventory", "inventory.yml", self.source / "site.yml", *arguments),
            home=self._folder,
            ANSIBLE_CONNECTION_PLUGINS=str(Path(__file__).parent / "connection"),
            ANSIBLE_PIPELINING="1",
        )
        (self._folder / f"play-{next(self._plays)}.log").write_text(result.stdout)
        assert (result.returncode == 0) == check, result.stdout[-8000:]
        return Play(result.stdout)

    def files(self):
        """The name, mode, time and size of every file that the role could write."""
        folders = "/etc/slurm", "/etc/systemd/system", AUTHDIR, "/var/lib/slurm-slingshot-ansible"
        find = "find", *folders, "-type", "f", "-printf", r"%p %m %T@ %s\n"
        return [host.run(*find, check=False).stdout for host in (self.main, self.login)]

    def daemon_pid(self):
        return self.main.show("slurm-slingshot", "MainPID")


def submit(fleet, *options):
    """The licences and the comment of a held job that requires collectives."""
    sbatch = "sbatch", "--parsable", "--hold", "--hwcoll=require", "--wrap=true"
    job = fleet.login.run(*sbatch, *options).stdout.strip()
    fields = fleet.login.run("squeue", "-h", f"-j{job}", "-o%W %k").stdout.split()
    fleet.login.run("scancel", job)
    return fields
