"""An Ansible connection to a booted Debian tree. `ansible_host` is the process id of its init."""

import os
import subprocess
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: tree
short_description: enter a booted tree with nsenter
description: For the role's tests.
extends_documentation_fragment: [connection_pipelining]
"""

_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class Connection(ConnectionBase):
    transport = "tree"
    has_pipelining = True

    def _connect(self):
        root = Path("/proc", str(self._play_context.remote_addr), "root")
        if not root.exists() or os.path.samefile(root, "/"):
            raise AnsibleConnectionFailure(f"{root} is not a booted tree")
        self._connected = True
        return self

    def _run(self, *argv, stdin=None):
        self._connect()
        enter = "nsenter", f"--target={self._play_context.remote_addr}", "--all", "--root", "--wd"
        done = subprocess.run([*enter, *argv], input=stdin or b"", env=_ENV, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    def _transfer(self, *argv, stdin=None):
        status, stdout, stderr = self._run(*argv, stdin=stdin)
        if status:
            raise AnsibleError(stderr.decode())
        return stdout

    def exec_command(self, cmd, in_data=None, sudoable=True):
        return self._run("sh", "-c", cmd, stdin=in_data)

    def put_file(self, in_path, out_path):
        self._transfer("dd", f"of={out_path}", stdin=Path(in_path).read_bytes())

    def fetch_file(self, in_path, out_path):
        Path(out_path).write_bytes(self._transfer("cat", in_path))

    def close(self):
        self._connected = False
