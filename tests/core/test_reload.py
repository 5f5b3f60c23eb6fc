"""New settings and new certificates in a running service."""

import os
import shutil
from pathlib import Path

import pytest

from slingshot.config import load_config
from slingshot.core.service import Service
from slingshot.daemon.reload import Reloader
from slingshot.errors import FabricError, Refused
from slingshot.fabric import Fabric, tls
from slingshot.model import StepRequest
from slingshot.sim import Pki
from tests.support.core import OWNER, Clock, MemorySlurm, config_for
from tests.support.daemon import write_config
from tests.support.waiting import wait_for


class Site:
    def __init__(self, sim, file):
        self.sim, self.file, self.slurm = sim, file, MemorySlurm()
        self.write()
        self.reloader = Reloader(file)
        self.service = Service(load_config(file), slurm=self.slurm)

    def write(self, **overrides):
        settings = {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2, "cleanup_period": 3600}
        write_config(self.file, self.sim.settings() | settings | overrides)

    def reload(self, **overrides):
        self.write(**overrides)
        return self.reloader.reload(self.service)

    def grant(self, job, step=0):
        self.slurm.set(job)
        return self.service.grant(StepRequest(job, str(step), OWNER, 2), 60)


@pytest.fixture
def it(make_sim, tmp_path):
    return Site(make_sim(), tmp_path / "slingshot.conf")


def test_new_jobs_get_the_new_settings_and_running_ones_keep_their_lease(it):
    it.service = Service(it.service.config, Clock(), slurm=it.slurm)
    token = it.grant(1).token
    outcome = it.reload(hwcoll_addrs_per_job=9, task_cacert="yes")
    assert outcome.endswith("changed hwcoll_addrs_per_job, task_cacert")
    queries = it.slurm.queries
    assert (it.grant(1, 1).token, it.slurm.queries) == (token, queries)
    assert it.grant(2).cacert == "yes"
    assert [record["mcastLimit"] for record in it.sim.jobs().values()] == [4, 9]


def test_grants_can_be_switched_off_and_on(it):
    it.reload(hwcoll_num_nodes=0)
    with pytest.raises(Refused, match="switched off"):
        it.grant(1)
    it.reload()
    assert it.grant(1)


def test_a_shorter_period_does_not_wait_out_the_longer(it):
    it.service.start()
    wait_for(lambda: it.service.health().sweep.last_good, "the first sweep")
    for job in 1, 2:
        it.sim.plant(f"prod-{job}")
        it.reload(cleanup_period=0.1)
        wait_for(lambda: not it.sim.jobs(), "another sweep")
    it.service.stop()


def test_a_bad_file_changes_nothing_until_a_good_one_comes(it, pki):
    before, loaded = it.service.config, it.reloader.state.loaded
    for fault, words in [
        ({"pool_size": "many"}, "pool_size: bad value"),
        ({"fm_authdir": "/nonexistent"}, "fm_authdir: cannot read"),
        ({"fm_mtls_key": pki.issue_client("other").key}, "do not belong together"),
        ({"fm_url": None, "hwcoll_addrs_per_job": 0}, "no addresses with the old fm_url"),
    ]:
        it.reload(**{"hwcoll_addrs_per_job": 9, **fault})
        assert it.service.config is before
        assert words in it.reloader.state.error
    it.file.write_text("")
    assert "is empty" in it.reloader.reload(it.service)
    it.file.unlink()
    assert "cannot read" in it.reloader.reload(it.service)
    assert it.reloader.state.loaded == loaded
    assert it.reload().endswith("changed nothing")
    assert it.reloader.state.error is None


def test_an_empty_included_file_is_refused_unless_it_holds_a_comment(it):
    rules = it.file.with_name("rules.conf")
    rules.write_text("RuleName=a Addrs=1\n")
    assert it.reload(Include=rules).endswith("changed the rules")
    for text in "", "\ufeff \r\n":
        rules.write_text(text)
        assert f"Include: {rules} is empty; restore it" in it.reload(Include=rules)
        assert it.service.config.rules
    rules.write_text("# none yet\n")
    assert it.reload(Include=rules).endswith("changed the rules")


def test_a_daemon_starts_with_an_empty_included_file_and_says_so(it, caplog):
    it.file.with_name("rules.conf").touch()
    it.write(Include="rules.conf")
    it.reloader.start(Service(load_config(it.file), slurm=it.slurm), print)
    wait_for(lambda: "rules.conf is empty; restore it" in caplog.text, "the warning")


def test_keys_that_need_a_restart_are_named_while_they_differ(it):
    for _ in range(2):
        outcome = it.reload(listen="127.0.0.1:1", pool_size=50)
        assert outcome.endswith("restart the daemon to change listen")
        assert (it.service.config.listen.port, it.service.config.pool_size) == (6825, 50)
    it.reload()
    assert it.reloader.state.needs_restart == ()


def test_the_login_can_move_but_not_together_with_the_url(it, make_sim, tmp_path):
    other = make_sim(auth="BASIC")
    it.reload(**other.settings())
    assert {"fm_url", "fm_authdir"} <= set(it.reloader.state.needs_restart)
    assert (it.grant(1).name, other.requests()) == ("prod-1", [])

    it.sim.rotate_secret("new")
    moved = shutil.move(it.sim.authdir, tmp_path / "moved")
    it.sim.expire_tokens()
    it.reload(fm_authdir=moved)
    assert it.grant(2)


@pytest.fixture
def files(pki, tmp_path):
    pair = zip(("fm_mtls_cert", "fm_mtls_key"), pki.issue_client("old"), strict=True)
    return {key: Path(shutil.copy(source, tmp_path / key)) for key, source in pair}


@pytest.mark.parametrize("order", [1, -1], ids=["certificate first", "key first"])
def test_the_last_good_pair_serves_until_both_files_are_new(make_sim, pki, files, order, caplog):
    sim = make_sim()
    fabric = Fabric(config_for(sim, **files))

    def works_on_a_new_connection():
        sim.stop()
        sim.start()
        return fabric.names() == []

    # The new certificate has expired, so that the fabric manager shows which one is in use.
    new = pki.issue_client("lapsed", days=-1)
    (first, content), (second, last) = [*zip(files.values(), new, strict=True)][::order]
    first.unlink()
    assert works_on_a_new_connection()
    for written in b"", content.read_bytes()[:100], content.read_bytes():
        first.write_bytes(written)
        assert works_on_a_new_connection()
    assert str(first) in fabric.certificate_error
    assert caplog.text.count("keeping the last good") == 2
    shutil.copy(last, second)
    with pytest.raises(FabricError, match="rejected our client certificate"):
        fabric.names()
    assert fabric.certificate_error is None


def test_a_new_ca_is_taken_up_while_the_pair_is_half_replaced(make_sim, pki, files, tmp_path):
    ca = Path(shutil.copy(Pki(tmp_path / "other").ca, tmp_path / "ca"))
    fabric = Fabric(config_for(make_sim(), fm_mtls_ca=ca, **files))
    files["fm_mtls_key"].write_bytes(b"")
    with pytest.raises(FabricError, match="untrusted certificate"):
        fabric.names()
    shutil.copy(pki.ca, ca)
    assert fabric.names() == []


def test_a_python_without_memfd_create_keeps_the_last_good_pair(make_sim, files, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    fabric = Fabric(config_for(make_sim(), **files))
    files["fm_mtls_key"].write_bytes(b"")
    assert fabric.names() == []


def test_copies_of_old_pairs_are_closed(make_sim, pki, files):
    def copies():
        links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
        return sum("slingshot-tls" in os.path.realpath(link) for link in links)

    fabric = Fabric(config_for(make_sim(), **files))
    before = copies()
    for _ in range(5):
        for source, target in zip(pki.issue_client("next"), files.values(), strict=True):
            shutil.copy(source, target)
            fabric.names()
    assert 2 <= copies() <= before


def test_a_passing_failure_to_read_a_new_pair_is_not_final(make_sim, files, monkeypatch):
    fabric = Fabric(config_for(make_sim(), **files))
    monkeypatch.setattr(tls, "_RETRY_SECONDS", -1)
    with monkeypatch.context() as patch:
        patch.setattr(tls, "_copy_to_memory", lambda *_: Path("/nonexistent"))
        files["fm_mtls_key"].chmod(0o400)
        fabric.names()
        assert fabric.certificate_error
    fabric.names()
    assert not fabric.certificate_error
