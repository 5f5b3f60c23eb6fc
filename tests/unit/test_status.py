"""The parts of `status` that need no cluster."""

import pytest

from slingshot.cli.status import _show_waiting, bar_cells
from slingshot.config import Address
from slingshot.errors import PASSING
from slingshot.model import cluster_of
from slingshot.protocol.health import Answer, DaemonHealth, State, WaitingStep, awaited, health_of
from slingshot.slurm.nodes import state_name
from slingshot.text import duration


@pytest.mark.parametrize(
    ("name", "cluster"),
    [
        ("alps-7", "alps"),
        ("big-iron-7-r12", "big-iron"),
        ("a-1-2", "a-1"),
        *((name, None) for name in ("7.pbs", "alps-7x", "alps-07", "-7", "alps-7-r0", "7")),
    ],
)
def test_names_are_grouped_by_cluster(name, cluster):
    assert cluster_of(name) == cluster


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("IDLE DRAIN", "drained"),
        ("DOWN DRAIN NOT_RESPONDING", "drained"),
        ("MIXED DRAIN", "draining"),
        ("IDLE NOT_RESPONDING", "not_responding"),
        ("IDLE CLOUD POWERED_DOWN", "powered_down"),
        ("MIXED PLANNED", "mixed"),
        ("FUTURE", "future"),
    ],
)
def test_a_node_is_named_by_what_matters_most(words, name):
    assert state_name(words.split()) == name


@pytest.mark.parametrize(
    ("reserved", "in_use", "cells"),
    [(0, 0, [0, 0, 60]), (4, 1, [1, 1, 58]), (4085, 0, [0, 59, 1]), (9000, 9000, [60, 0, 0])],
)
def test_the_bar_keeps_its_width_and_hides_no_part(reserved, in_use, cells):
    assert bar_cells((in_use, reserved - in_use, max(4086 - reserved, 0)), 60) == cells


def test_durations_take_a_readable_unit():
    assert [*map(duration, (-1, 119, 120, 7200, 200_000))] == [
        *("0 s", "119 s", "2 min", "2 h", "2 days")
    ]


@pytest.mark.parametrize(
    ("last_good", "error", "problems"),
    [
        (990, None, []),
        (500, None, ["its sweep is overdue; see its log"]),
        (990, "no\x1b[2J", ["its last sweep failed: no [2J"]),
    ],
)
def test_a_failed_or_overdue_sweep_impairs_a_daemon(last_good, error, problems):
    document = {"now": 1000, "started": 0, "cleanup_period": 30, "cluster": "prod", "version": "1"}
    document |= {"disabled": None, "stock_plugin_active": False, "fm_error": None}
    document["sweep"] = {"last_good": last_good, "error": error}
    health = health_of(Answer(Address("host", 1), document))
    assert (health.problems, health.state) == (problems, "impaired" if problems else "ok")
    assert (health.waiting, health.waiting_by_cause) == (None, None)  # as from release 0.2.0


def test_a_long_line_is_counted_whole_and_shown_from_its_oldest(capsys):
    def daemon(code, count, *ages):
        steps = [WaitingStep(age, "\x1b[2J", 0, age, 200, code, "d") for age in ages]
        return DaemonHealth("d", State.OK, waiting=steps, waiting_by_cause={code: count})

    released = DaemonHealth("old", State.OK)
    _show_waiting([released])
    assert not capsys.readouterr().out
    _show_waiting([daemon("fm_error", 1000, *range(90, 0, -1)), released, daemon("new", 1, 99)])
    heading, _, *rows, last = capsys.readouterr().out.strip().splitlines()
    assert heading == "Waiting steps: 1,000 for the fabric manager, 1 for new"
    assert " ".join(rows[0].split()) == "99 [2J root 99 s 3 min new"
    assert (len(rows), last) == (20, "and 981 more that began later")


def test_each_cause_of_waiting_has_words():
    assert [code for code in PASSING if awaited(code) == code] == []
