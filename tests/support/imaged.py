"""A cluster whose nodes differ in their files."""

import shutil

from slingshot.slurm.plugstack import PLUGIN
from tests.support.cluster import PluggedCluster


class ImagedCluster(PluggedCluster):
    """Each slurmd sees a folder of its own in place of `image`, as nodes see their own disks."""

    def __init__(self, directory, munged, plugin_dir, **options):
        super().__init__(directory, munged, directory / "image", **options)
        self.image, self.plugstack = self.plugin_dir, self.plugin_dir / "plugstack.conf"
        shutil.copytree(plugin_dir, self.image)

    def _conf_lines(self):
        lines = [line for line in super()._conf_lines() if not line.startswith("PlugStackConfig")]
        return [*lines, f"PlugStackConfig={self.plugstack}"]

    def _start(self, name, commands, **options):
        if name == "slurmd":
            self.reimage()
            commands = list(map(self.on_node, self.nodes, commands))
        return super()._start(name, commands, **options)

    def on_node(self, node, command):
        script = " && ".join([*self.boot_commands(node), 'exec "$@"'])
        return ["unshare", "--mount", "--uts", "sh", "-c", script, "sh", *command]

    def boot_commands(self, node):
        """What makes the node's mounts and host name its own. A subclass adds to them."""
        return [f"mount --bind {self.disk(node)} {self.image}"]

    def disk(self, node):
        return self.directory / f"disk-{node}"

    def reimage(self):
        for node in self.nodes:
            self.disk(node).mkdir(exist_ok=True)
            self.disk(node).chmod(0o755)
            for name in PLUGIN, "plugstack.conf":
                self.put(node, name, (self.image / name).read_bytes())

    def put(self, node, name, content):
        """By a rename, as slurmd has the old plugin in memory."""
        draft = self.disk(node) / "draft"
        draft.write_bytes(content)
        draft.chmod(0o755)
        draft.replace(self.disk(node) / name)

    def edit(self, node, name, old, new):
        content = (self.disk(node) / name).read_bytes()
        assert old.encode() in content
        self.put(node, name, content.replace(old.encode(), new.encode()))
