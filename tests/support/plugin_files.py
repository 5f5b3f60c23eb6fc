"""Plugins as another build would have made them."""

import subprocess

from slingshot.slurm.versions import installed_slurm_release


def as_built_for_21_08(plugin):
    """The content of a plugin that Slurm refuses, because it was built for another release."""
    release = installed_slurm_release()
    content = plugin.read_bytes().replace(f"slurm={release}".encode(), b"slurm=21.08")
    # Slurm reads the release from this symbol. Constants lie at the same offset in a shared
    # library's file as in memory.
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", plugin], text=True)
    rows = map(str.split, symbols.splitlines())
    offset = next(int(row[0], 16) for row in rows if row[2] == "plugin_version")
    return content[:offset] + bytes([0, 8, 21, 0]) + content[offset + 4 :]
