"""The switch plugin under the sanitizers, with switch_driver.c in slurmctld's place."""

import functools
import re
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from slingshot.slurm.versions import SWITCH_RELEASES
from tests.c.fake_daemon import dead_address
from tests.c.toolchain import CLIENT, COMMON, HERE
from tests.support.freezing import stopped
from tests.support.waiting import wait_for

SWITCH = CLIENT.with_name("switch")
ADDRESS, THREAD = "address,undefined", "thread"

# What each release's src/interfaces/switch.c looks up, less the prefix switch_p_.
ALWAYS = "save restore job_preinit job_init job_postfini job_attach job_step_complete job_start "
ALWAYS += "job_complete fs_init"
OLD = "pack_jobinfo unpack_jobinfo build_stepinfo duplicate_stepinfo free_stepinfo pack_stepinfo "
OLD += "unpack_stepinfo extern_stepinfo extern_step_fini"
NEW = "jobinfo_pack jobinfo_unpack jobinfo_free stepinfo_build stepinfo_duplicate stepinfo_free "
NEW += "stepinfo_pack stepinfo_unpack setup_special_steps job_channel"
INTERFACES = {
    "24.11": f"{ALWAYS} {OLD}",
    "25.05": f"{ALWAYS} {OLD} free_jobinfo",
    "25.11": f"{ALWAYS} {NEW} extern_step_fini",
    "26.05": f"{ALWAYS} {NEW} stepmgr_init stepmgr_fini",
}


def functions_of(release):
    return [f"switch_p_{name}" for name in INTERFACES[release].split()]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Returns the driver, and the plugin as it is built for a release."""

    def gcc(folder, sanitizer, *arguments):
        flags = "-D_GNU_SOURCE", "-g", "-fPIC", "-Wall", "-Wextra", "-Werror", "-pthread"
        checks = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
        command = "gcc", *flags, *checks, f"-I{CLIENT}", f"-I{COMMON}", *arguments
        subprocess.run(command, cwd=folder, check=True)

    @functools.cache
    def common(sanitizer):
        folder = tmp_path_factory.mktemp("switch")
        sources = [path for part in (CLIENT, COMMON, SWITCH) for path in part.glob("*.c")]
        gcc(folder, sanitizer, "-c", *(path for path in sources if path.name != "plugin.c"))
        driver = HERE / "switch_driver.c", HERE / "held_clock.c"
        gcc(folder, sanitizer, *driver, "-rdynamic", "-ldl", "-o", "driver")
        return folder

    @functools.cache
    def build(release, sanitizer):
        folder = common(sanitizer)
        major, minor = map(int, release.split("."))
        version = (
            f"#undef SLURM_VERSION_NUMBER\n#define SLURM_VERSION_NUMBER {major << 16 | minor << 8}"
        )
        (folder / "version.h").write_text(f"#include <slurm/slurm.h>\n{version}\n")
        gcc(
            folder,
            sanitizer,
            *("-shared", "-include", "version.h", f'-DSLINGSHOT_SLURM_VERSION="{release}.0"'),
            *(SWITCH / "plugin.c", *folder.glob("*.o"), "-ldl", "-o", f"{release}.so"),
            f"-Wl,-z,nodelete,--version-script={SWITCH / 'exports.map'}",
        )
        return folder / "driver", folder / f"{release}.so"

    return build


class Controller:
    def __init__(self, process):
        self.process = process
        self.said = []

    def do(self, *commands):
        """Returns what was printed meanwhile."""
        start = len(self.said)
        for command in commands:
            print(command, file=self.process.stdin, flush=True)
            self.said += iter(self._read, "done")
        return self.said[start:]

    def _read(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def wait_for_log(self, text):
        wait_for(lambda: self.do("nothing") is None or text in "\n".join(self.said), text)

    def close(self):
        assert (self.process.communicate(timeout=60)[1], self.process.returncode) == ("", 0)


@pytest.fixture
def plug(tmp_path, munged):
    def write(*servers, file="plugstack.conf"):
        words = f"server={','.join(servers)} munge_socket={munged.socket} min_nodes=2"
        (tmp_path / file).write_text(f"optional /lib/spank_slingshot.so {words}\n")

    return write


@pytest.fixture
def start(build, tmp_path, clock):
    """A report that takes a second is dropped, so the clock stands still unless `is_timed`."""
    with ExitStack() as stack:

        def start(release="26.05", sanitizer=ADDRESS, is_timed=False):
            # ThreadSanitizer cannot cope with the address randomisation of newer kernels.
            command = "setarch", "-R", *build(release, sanitizer), tmp_path
            env = {"TSAN_OPTIONS": "die_after_fork=0", "PATH": "/usr/bin:/bin"}
            process = subprocess.Popen(
                [*command, tmp_path / "plugstack.conf"],
                **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
                env=env if is_timed else env | clock.env,
                text=True,
            )
            stack.callback(process.kill)
            controller = Controller(process)
            stack.callback(controller.close)
            return controller

        yield start


@pytest.fixture
def heard(daemon, plug):
    """Returns the entries that the daemon has got, without their times, once it has job 99."""
    server = daemon()
    plug(server.address)

    def entries():
        return [entry for r in server.requests("ended") for entry in r["list"].split(",")]

    def heard(controller):
        controller.do("end 1 JobId=99")
        wait_for(lambda: "99" in entries(), "the last report")
        wait_for(lambda: len(server.calls) == server.connections, "the earlier ones to be read")
        for request in server.requests("ended"):
            assert (request["cluster"], request["ack"]) == ("prod", "0")
            for began in re.findall(r"@(\d+)", request["list"]):
                assert int(began) == pytest.approx(time.time(), abs=600)
        return {entry.partition("@")[0] for entry in entries()} - {"99"}

    heard.entries, heard.address = entries, server.address
    return heard


def write_wrapped(folder, functions):
    numbers = 'strstr(__func__, "attach") ? d + 10 * e + 100 * f + 1000 * g : 0'
    body = f'printf("%s %ld\\n", __func__, {numbers})'
    signature = "(long a, long b, long c, long d, long e, long f, long g)"
    source = "".join(f"int {name}{signature} {{ {body}; return 1; }}\n" for name in functions)
    command = "gcc", "-shared", "-fPIC", "-include", "stdio.h", "-include", "string.h", "-xc", "-"
    output = "-o", folder / "switch_hpe_slingshot.so"
    subprocess.run([*command, *output], input=source, text=True, check=True)


@pytest.mark.parametrize("release", SWITCH_RELEASES)
def test_every_function_of_the_release_is_forwarded(build, start, heard, tmp_path, release):
    functions = functions_of(release)
    listing = subprocess.check_output(["nm", "-Dj", "--defined-only", build(release, ADDRESS)[1]])
    assert {name for name in listing.decode().split() if "switch_p_" in name} == set(functions)

    write_wrapped(tmp_path, functions)
    controller = start(release)
    assert controller.do("init") == ["init 0 48574301"]
    for name in functions:
        called, returned = controller.do(f"call 0 {name}")
        assert called == f"{name} {7654 if name.endswith('attach') else 0}"
        if name.endswith(("job_init", "restore", "step_complete", "build", "build_stepinfo")):
            assert returned == "returned 1"


@pytest.mark.parametrize("fault", ["does not load", "lacks switch_p_fs_init"])
def test_broken_wrapped_plugin_fails_rather_than_lose_the_vnis(start, tmp_path, fault):
    write_wrapped(tmp_path, set(functions_of("26.05")) - {"switch_p_fs_init"})
    if fault == "does not load":
        (tmp_path / "switch_hpe_slingshot.so").write_text("cut short")
    problem, status = start().do("init")
    assert problem.endswith(fault)
    assert status.startswith("init -1")


def test_steps_and_jobs_get_the_ids_that_their_records_have(start, heard):
    controller = start()
    assert controller.do("init") == ["init 0 48574300"]
    names = "5 StepId=3", "44_3(47) StepId=0", "8+1(9) StepId=4294967279", "6 StepId=interactive"
    for name in [*names, "CORRUPT StepId=1", "4294967296 StepId=1"]:
        controller.do(f"build 0 JobId={name}", "complete 0 2")
    controller.do("build 0 JobId=5 StepId=4", "complete 0 1")  # below min_nodes
    controller.do(*(f"end 1 JobId={job}" for job in ["10", "11_2(13)", "14+1(15)", "16_*"]))
    assert heard(controller) == {"5.3", "47.0", "8.4294967279", "10", "13", "14"}


def test_heterogeneous_step_is_reported_once_and_only_when_whole(start, heard):
    controller = start()
    controller.do("init")
    for step in range(3):
        controller.do(f"build {2 * step} JobId=8+0(8) StepId={step}+0")
        controller.do(f"build {2 * step + 1} JobId=8+1(9) StepId={step}+1")
    controller.do("complete 0 1", "complete 1 1", "complete 2 2", "free 4", "complete 5 2")
    assert heard(controller) == {"8.0"}
    assert len(heard.entries()) == 2


def test_records_from_before_a_takeover_complete_nothing(start, heard):
    controller = start()
    controller.do("init", "build 0 JobId=5 StepId=0", "call 0 switch_p_save")
    # The order of slurmctld's run_backup(). One step's creation was under way as it stood down.
    controller.do("build 1 JobId=5 StepId=1", "complete 0 2", "complete 1 2", "restore")
    controller.do("build 0 JobId=6 StepId=0", "complete 0 2")
    assert heard(controller) == {"6.0"}


def test_line_is_found_as_slurm_finds_it(start, heard, plug, tmp_path):
    (tmp_path / "conf.d").mkdir()
    plug(heard.address, file="conf.d/b.conf")
    (tmp_path / "conf.d/a.conf").write_text("required not_spank_slingshot.so server=x\n")
    ours = (tmp_path / "conf.d/b.conf").read_text().strip().replace(" ", " \t")
    (tmp_path / "conf.d/b.conf").write_text(f"  {ours} # ours\r\n")
    (tmp_path / "loop").write_text("include loop\n")
    comment = f"# optional spank_slingshot.so server={dead_address()}"
    text = f"{comment}\n\noptional\ninclude loop\ninclude absent\ninclude conf.d/*.conf"
    (tmp_path / "plugstack.conf").write_text(text)
    controller = start()
    controller.do("init", "end 1 JobId=5")
    assert heard(controller) == {"5"}


def test_each_problem_is_logged_once_and_mending_it_needs_no_restart(start, heard, plug, tmp_path):
    (tmp_path / "plugstack.conf").unlink()
    controller = start()
    controller.do("init", "end 1 JobId=5")
    controller.wait_for_log("does not list spank_slingshot.so")
    plug(dead_address(), heard.address)
    controller.do("end 500 JobId=6")
    wait_for(lambda: len(heard.entries()) == 500, "the other daemon to get them all")
    controller.wait_for_log("Connection refused")
    plug(heard.address)
    heard(controller)
    controller.wait_for_log("reporting ended steps and jobs again")
    assert sum("Connection refused" in line for line in controller.said) == 1


@pytest.mark.parametrize("sanitizer", [ADDRESS, THREAD])
def test_calls_and_fini_do_not_wait_for_a_daemon_that_takes_no_connection(start, plug, sanitizer):
    """Had the caller waited, this would take over a quarter of an hour."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as frozen:
        plug(f"127.0.0.1:{frozen.getsockname()[1]}")
        controller = start(sanitizer=sanitizer, is_timed=True)
        controller.do("init", "end 3 JobId=5", "end 100000 JobId=4000000000")
        controller.wait_for_log("timed out")
        controller.do("fini", "init", "build 0 JobId=5 StepId=0", "complete 0 2", "fini")


def test_overflow_is_logged_and_the_rest_is_sent(start, heard, munged):
    controller = start(sanitizer=THREAD)
    with stopped(munged.pid):  # or the reports might keep up
        controller.do("init", "end 20000 JobId=5")
    controller.wait_for_log("did not fit in the queue")
    wait_for(lambda: len(heard.entries()) >= 4096, "a queue's worth")


def test_reports_go_on_after_fini_and_init_and_in_a_forked_child(start, heard):
    controller = start(sanitizer=THREAD)
    for job, commands in enumerate([["init"], ["fini", "init"], ["fork"]], 1):
        controller.do(*commands, f"build 0 JobId={job} StepId=0", "complete 0 2")
        wait_for(lambda job=job: len(heard.entries()) == job, f"the report after {commands}")
