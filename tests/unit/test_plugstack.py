"""plugstack.conf is read as Slurm reads it, so that doctor passes only what works."""

import pytest

from slingshot.errors import ConfigError
from slingshot.slurm.conf import read_or_ask
from slingshot.slurm.plugstack import plugin_lines

LINE = "optional /lib/spank_slingshot.so server=a:1"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "more.conf").write_bytes(f"{LINE}\r\n".encode())
        (tmp_path / "plugstack.conf").write_bytes(text.encode())
        return [line.words for line in plugin_lines(tmp_path / "plugstack.conf")]

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"{LINE}\r\n",
        f"\r\n{LINE} \r\n",
        f"\ufeff# ours\n{LINE}",
        "include more.conf # ours\r\n",
        "include more.conf \r\n",
        f"include more.conf\r\n{LINE}\r\n",
    ],
)
def test_what_slurm_loads_is_found_once(read, text):
    assert read(text) == [("server=a:1",)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("include more.conf\r\n", "carriage return"),
        (f"\ufeff{LINE}\n", "byte order mark"),
        (LINE.replace("optional", "optinal"), 'begins with "optinal"'),
    ],
)
def test_a_line_that_slurm_ignores_is_explained(read, text, cause):
    with pytest.raises(ConfigError, match=rf"Slurm ignores .*plugstack.conf:1, which .*{cause}"):
        read(text)


def test_the_file_is_found_without_slurmctld(tmp_path, monkeypatch):
    conf = tmp_path / "slurm.conf"
    monkeypatch.setenv("SLURM_CONF", str(conf))
    monkeypatch.setenv("PATH", "/nonexistent")
    conf.write_text("ClusterName=a\n")
    assert read_or_ask().plugstack == tmp_path / "plugstack.conf"
    conf.write_text("plugstackconfig = /opt/stack.conf\r\n")
    assert str(read_or_ask().plugstack) == "/opt/stack.conf"
