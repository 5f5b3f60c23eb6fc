import pytest

from tests.races.world import World


@pytest.fixture
def make_world():
    worlds = []

    def make(kind="plain", **site):
        worlds.append(world := World([kind], **site))
        world.jobs[0].start()
        return world, world.jobs[0]

    yield make
    for world in worlds:
        world.close()
