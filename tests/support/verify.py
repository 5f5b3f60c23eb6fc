"""Runs the script that `verify` gives each node, on this host."""

import subprocess

from slingshot.admin.verify.task import SCRIPT, tasks_in


def run_task(plugin="", cacert=""):
    argv = "/bin/sh", "-c", SCRIPT, "sh", plugin, cacert
    (task,) = tasks_in(
        subprocess.check_output(argv, env={"SLURMD_NODENAME": "n1"}, input="", text=True)
    )
    return task
