"""Slurm prints 1,024 nodes as 1K."""

import pytest

from slingshot.slurm import large_steps, nodes
from slingshot.slurm.node_counts import node_count


def as_slurm_prints(count):
    """convert_num_unit, with CONVERT_NUM_UNIT_EXACT."""
    units = ["", "K", "M"]
    while count >= 1024 and int(count) % 512 == 0:
        count, units = count / 1024, units[1:]
    return f"{count:.{0 if count == int(count) else 2}f}{units[0]}"


def test_every_count_reads_back():
    counts = [*range(3000), *range(3072, 2**20 + 1, 512)]
    assert [node_count(as_slurm_prints(count)) for count in counts] == counts


@pytest.mark.parametrize("text", ["0.00K", "0.50K", "1.00K", "1.23K", "1.000", "-1", "K", ""])
def test_rounded_or_unclear_count_is_refused(text):
    with pytest.raises(ValueError, match="not an exact number"):
        node_count(text)


@pytest.mark.parametrize("count", [1023, 1024, 1536])
def test_large_step_is_seen_at_its_size(count, monkeypatch):
    size = as_slurm_prints(count)
    step = f"StepId=7.0 UserId=1 StartTime=99<m> State=RUNNING Nodes={size} Name=a Nodes=9999 b\n"
    monkeypatch.setattr(large_steps, "scontrol_show", lambda *_: (step, "<m>"))
    assert [large_steps.latest_start(7, least) for least in (count, count + 1)] == [99, 0]


def test_partitions_limit_is_read_with_its_suffix(monkeypatch):
    listing = "a up 1-1K\nb* up 1K-1.50K\nc up 1K-infinite\nd up 2K\ne up 1-100\n"
    monkeypatch.setattr(nodes, "run_slurm", lambda *_: listing)
    assert nodes.open_partitions() == {"b": 1536, "a": 1024, "c": None, "d": 2048, "e": 100}
