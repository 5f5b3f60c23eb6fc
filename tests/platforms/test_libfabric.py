"""libfabric's own multicast client as a task of a real step: see `make test-libfabric`."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from slingshot.sim import Pki
from tests.support.installed import run
from tests.support.sources import debian_source
from tests.support.users import USER
from tests.support.waiting import wait_for

OURS = Path(__file__).with_name("libfabric")


def definition(start):
    """From a line that begins like this, and is no prototype, to the closing brace."""
    return rf"^{start}[^;{{]*\{{.*?^\}};?$"


# What we take from the files of prov/cxi that need the NIC's libraries. Callbacks and their callers
# name each other, so the prototypes come first.
PIECES = {
    "declarations.inc": [
        ("include/fi_cxi_ext.h", definition("enum cxip_coll_prov_errno")),
        ("include/cxip.h", r"^struct cxip_curl_handle;.*?^int cxip_json_string\(.*?;"),
    ],
    "functions.inc": [
        ("src/cxip_info.c", definition("static int cxip_env_validate_url")),
        ("src/cxip_coll.c", definition("struct cxip_curl_mcast_create_usrptr")),
        ("src/cxip_coll.c", definition("struct cxip_curl_mcast_delete_usrptr")),
        ("src/cxip_coll.c", r"(^static void \w+(mcast_addr|mcast_cb|delete_mc_obj)\([^{;]*;\n){4}"),
        ("src/cxip_coll.c", definition("static void _create_mcast_addr")),
        ("src/cxip_coll.c", definition("static void _cxip_create_mcast_cb")),
        ("src/cxip_coll.c", definition("static void _curl_delete_mc_obj")),
        ("src/cxip_coll.c", definition("static void _cxip_delete_mcast_cb")),
    ],
}


@pytest.fixture(scope="module")
def member(make_public_dir):
    source, version = debian_source("trixie", "libfabric")
    print(f"libfabric {version}")
    folder, cxi = make_public_dir(), source / "prov/cxi"

    def piece(file, pattern):
        found = re.search(pattern, (cxi / file).read_text(), re.MULTILINE | re.DOTALL)
        assert found, f"{file} has changed: it lacks {pattern}"
        return f"{found[0]}\n"

    for name, pieces in PIECES.items():
        (folder / name).write_text("".join(piece(*where) for where in pieces))
    (folder / "ofi.h").touch()  # cxip.h has all that cxip_curl.c needs of it
    # It looks for libcurl in a `lib` or a `lib64`, and Debian's is in neither.
    (folder / "lib").symlink_to(Path("/usr/lib", sysconfig.get_config_var("MULTIARCH")))
    defines = "-D_GNU_SOURCE", f'-DFI_CXI_CURL_LIB_PATH="{folder}"'
    includes = (f"-I{path}" for path in (folder, OURS, source / "include"))
    sources = OURS / "member.c", cxi / "src/cxip_curl.c"
    run("gcc", *defines, *includes, *sources, "-ljson-c", "-o", folder / "member")
    return folder / "member"


class Step:
    """A two-node step, whose first task does what it is asked."""

    def __init__(self, site, job, member):
        srun = "srun", f"--jobid={job}", "--overlap", "-N2", "--hwcoll=require", "--input=0"
        self._srun = site.cluster.popen(*srun, member, user=USER, stdin=subprocess.PIPE)

    def ask(self, line):
        print(line, file=self._srun.stdin, flush=True)
        answer = self._srun.stdout.readline().strip()
        assert answer, self._srun.stderr.read()
        return answer

    def create(self):
        return int(self.ask("create"))

    def end(self):
        """Returns what libfabric has warned of."""
        _, warnings = self._srun.communicate(timeout=60)
        assert self._srun.returncode == 0, warnings
        return warnings


@pytest.fixture
def job(site):
    return site.allocate(user=USER)


def held(site, job):
    """The addresses of each step that has any."""
    steps = site.sim.jobs()[f"prod-{job}"]["jobSteps"]
    return {step: sorted(addresses) for step, addresses in steps.items() if addresses}


def test_an_address_is_created_and_deleted(site, job, member):
    site.start_daemon()
    step = Step(site, job, member)
    address = step.create()
    assert held(site, job) == {"0": [address]}
    assert step.ask(f"delete {address}") == str(address)
    assert held(site, job) == {}
    assert step.end() == ""


def test_a_full_quota_is_understood_and_a_delete_makes_room(site, job, member):
    site.start_daemon(hwcoll_addrs_per_job=2)
    step = Step(site, job, member)
    first, second = step.create(), step.create()
    assert step.ask("create") == "MCAST_INUSE"
    step.ask(f"delete {first}")
    third = step.create()
    assert held(site, job) == {"0": sorted([second, third])}
    assert step.end() == ""


def test_a_steps_release_frees_what_it_left_and_no_more(site, job, member):
    daemon = site.start_daemon(hwcoll_addrs_per_job=3)
    leaving = Step(site, job, member)
    left = [leaving.create(), leaving.create()]
    staying = Step(site, job, member)
    kept = staying.create()
    assert held(site, job) == {"0": sorted(left), "1": [kept]}
    assert staying.ask("create") == "MCAST_INUSE"

    assert leaving.end() == ""
    wait_for(lambda: held(site, job) == {"1": [kept]}, "the step's release")
    more = [staying.create(), staying.create()]
    assert held(site, job) == {"1": sorted([kept, *more])}
    assert staying.end() == ""
    assert "released step" not in daemon.log()  # as it logs a dead one, which srun did not release


@pytest.mark.parametrize("is_trusted", [True, False])
def test_task_cacert_decides_whom_libfabric_trusts(site, job, member, pki, tmp_path, is_trusted):
    ca = site.directory / "ca.pem"
    ca.write_bytes((pki if is_trusted else Pki(tmp_path)).ca.read_bytes())
    ca.chmod(0o644)
    site.start_daemon(task_cacert=ca)
    step = Step(site, job, member)
    answer = step.ask("create")
    assert (answer.isdigit(), bool(held(site, job))) == (is_trusted, is_trusted)
    assert ("certificate" in step.end()) == (not is_trusted)
