"""These tests run on the Slurm that `make test-stock` builds. No other run collects them."""

from contextlib import ExitStack, closing

import pytest

from tests.support import stock
from tests.support.rig import Rig
from tests.support.site import Site


@pytest.fixture(scope="package")
def stock_rig():
    with stock.on_path(), Rig() as rig:
        yield rig


@pytest.fixture
def make_stock_site(stock_rig):
    """With `collectives`, Slurm's own plugin serves them and ours is not yet in plugstack.conf."""
    rig = stock_rig
    with ExitStack() as stack:

        def make(collectives=False, kind=stock.StockCluster, plugins=None, threshold=2, **options):
            sim = stack.enter_context(Rig(pki=rig.pki)).simulator(**stock.SIMULATOR)
            if collectives:
                options |= {"parameters": stock.with_collectives(sim, threshold), "stepmgr": True}
            cluster = kind(rig.folder(), rig.munged, plugins or rig.plugin_dir, **options)
            site = Site(stack.enter_context(cluster), rig.folder(), rig.pki)
            site.sim = sim
            stack.enter_context(closing(site))
            stack.callback(lambda: print(cluster.logs()))
            if collectives:
                cluster.plug(hint=False)
                cluster.set_plugstack("")
            return site

        yield make
