"""The list of installed files, across upgrades."""

import pytest

from slingshot.admin.install import manifest
from slingshot.admin.install.manifest import File, Installation
from slingshot.admin.install.samples import SHARE


def test_files_that_a_new_version_lacks_are_removed(tmp_path):
    old, new = f"{SHARE}/old", f"{SHARE}/new"
    Installation(tmp_path).install({old: File(b"1", 0o644)})
    outcomes = Installation(tmp_path).install({new: File(b"1", 0o644)})
    assert outcomes == [(tmp_path / new, "written"), (tmp_path / old, "removed")]
    assert not (tmp_path / old).exists()


def test_an_interrupted_upgrade_leaves_every_file_ours(tmp_path, monkeypatch):
    def version(content):
        return {f"{SHARE}/{name}": File(content, 0o644) for name in "ab"}

    def publish_until_b(content, target, mode, publish=manifest.publish):
        if target.name == "b":
            raise KeyboardInterrupt
        publish(content, target, mode)

    Installation(tmp_path).install(version(b"1"))
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "publish", publish_until_b)
        with pytest.raises(KeyboardInterrupt):
            Installation(tmp_path).install(version(b"2"))
    assert [action for _, action in Installation(tmp_path).install(version(b"3"))] == [
        "replaced"
    ] * 2
