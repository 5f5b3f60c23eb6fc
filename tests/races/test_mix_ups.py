"""Schedules in which a name changes hands, or a record is lost, and that once did harm."""

import gc

from slingshot.core.run import Runs


def test_collecting_a_dropped_service_leaves_its_freed_slot_table_alone(make_world, monkeypatch):
    world, job = make_world()
    world.launch(job, 0, [("GET", "pause before")])
    world.launch(job, 0)
    tidied = []
    monkeypatch.setattr(Runs, "tidy", lambda *_: tidied.append(True))
    world.restart(0)
    tidied.clear()
    gc.collect()
    assert not tidied
