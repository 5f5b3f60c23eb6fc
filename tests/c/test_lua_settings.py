"""job_submit.lua and the daemon read slingshot.conf alike, on each Lua that is installed."""

import random
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from slingshot import ConfigError, load_config
from slingshot.config.lines import MAX_INCLUDE_DEPTH, MAX_INCLUDES
from slingshot.config.rule_reader import MAX_RULES, RULE_KEYS

SAMPLES = Path(__file__).parents[2] / "slurm-conf"
LUAS = ["lua5.1", *filter(shutil.which, ["lua5.2", "lua5.3", "lua5.4"])]
GOOD = "fm_url=https://fm hwcoll_num_nodes=8 hwcoll_addrs_per_job=4 hwcoll_max_addrs_per_job=12\n"
MANY = 2**32 - 2
CANNOT_READ = "slingshot: job_submit.lua cannot read "


class Controller:
    def __init__(self, process):
        self._process = process

    def ask(self, expression):
        print(expression, file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, "Lua has raised an error"
        return line.rstrip("\n").split("\t")

    def submit(self, nodes, addrs="nil", mode="require", how="submit"):
        """Gives the licences, or None if the job is rejected, and what the user is told."""
        status, licences, told = self.ask(f"{how}({nodes}, '{mode}', {addrs})")
        return licences if status == "0" else None, told


@pytest.fixture
def file(tmp_path):
    (tmp_path / "slurm.conf").write_text("Licenses=hwcoll:100\n")
    return tmp_path / "slingshot.conf"


@pytest.fixture(params=LUAS)
def start(request, file):
    """Loads the script where it is installed, with the sample beside it."""
    with ExitStack() as stack:

        def start(script=SAMPLES / "job_submit.lua", **env):
            command = shutil.which(request.param), Path(__file__).with_name("submit_driver.lua")
            env |= {"SLURM_CONF": file.with_name("slurm.conf"), "ETC": file.with_name("etc")}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "errors": "replace"}
            process = stack.enter_context(subprocess.Popen([*command, script], env=env, **pipes))
            stack.callback(process.kill)
            return Controller(process)

        yield start


def too_many(cap, threshold, quota, addrs=MANY):
    return None, (
        f"slingshot: --hwcoll-addrs={addrs} is too many: no job here may have so many; ask for at "
        f"most {cap} (hwcoll_num_nodes={threshold}, hwcoll_addrs_per_job={quota})"
    )


def random_text(chance, includes):
    """Lines as people write them, and now and then one that the daemon refuses."""
    pick = chance.choice

    def blank():
        return pick([" ", " ", "  ", "\t", "\xa0", "\u2003", "\x1f", " \\\n", " \\ # a=1\n "])

    def pair(key, value):
        value = pick([value, value, f'"{value}"', f'" {value} "'])
        key = pick([key, key.upper(), key.title()])
        return key + pick(["=", "=", f"{blank()}=", f"{blank()}={blank()}"]) + value

    def number(low, high):
        return pick(["", "", "0"]) + str(chance.randint(low, high))

    def setting():
        return pick(
            [
                pair("hwcoll_num_nodes", number(0, 40)),
                pair("hwcoll_addrs_per_job", number(0, 20)),
                pair("hwcoll_max_addrs_per_job", number(15, 60)),
                pair("lock_file", "/a\\#b"),
                pair("operators", "addrs,@hwcoll,7"),
                'state_dir="/a hwcoll_num_nodes=77 RuleName=a Addrs=999"',
                pick(["hwcoll_max_addrs_per_job", "hwcoll_num_nodes"]) + pick(['=""', '=" "']),
                'hwcoll_max_addrs_per_job= pool_size="9"',
            ]
        )

    def rule():
        pairs = [pair("Addrs", number(0, 40)) + pick(["", "", ",", " ,"])]
        others = 'QOS="a,Addrs=999"', "User=addrs , b", "Partition=maxaddrs", "MinNodes=999"
        pairs += chance.sample([*others, pair("MaxAddrs", number(35, 90))], chance.randrange(4))
        chance.shuffle(pairs)
        return blank().join([pair("RuleName", f"r{chance.getrandbits(40)}"), *pairs])

    def line():
        if chance.random() < 0.02:
            mistakes = (
                "hwcoll_num_no",
                "hwcoll_num_node=3",
                "hwcoll_num_nodes=0x8",
                'a="',
                "Include",
            )
            more = "Addrs=3", "RuleName=x", "RuleName=x Addrs=1 Max=2", "Include slingshot.conf"
            return pick([*mistakes, *more, "hwcoll_num_nodes=4294967296", "Include a b", "\0"])
        if includes and chance.random() < 0.3:
            name = includes.pop()
            name = f'"{name}"' if " " in name or chance.random() < 0.3 else name
            return pick(["Include", "INCLUDE"]) + pick([blank(), "=", " = "]) + name
        words = [setting() for _ in range(chance.randrange(3))] + [rule()] * chance.randrange(2)
        return blank().join(words) or pick(["", "hwcoll_max_addrs_per_job="])

    lines = [
        pick(["", blank()]) + line() + pick(["", "", blank(), "# Addrs=999 \\", " #Include x"])
        for _ in range(chance.randint(1, 6))
    ]
    return "\n".join(lines) + pick(["", "\n", " \\"])


def test_both_read_the_same_settings(start, file):
    chance, controller, outcomes = random.Random(19), start(), []
    names = "sub/one", "a b#", "sub/three"
    file.with_name("sub").mkdir()
    for _ in range(400):
        unused = [name.replace("#", "\\#") for name in reversed(names)]
        texts = {}
        for name in file.name, *names:
            start_of_file = GOOD if name == file.name else "# more\n"
            text = start_of_file + random_text(chance, unused[-1:])
            unused = unused[:-1]
            text = text.replace("\n", chance.choice(["\n", "\r\n", "\r"]))
            texts[name] = chance.choice(["", "\ufeff"]) + text
            (file.parent / name).write_bytes(texts[name].encode())
        answer = controller.submit(99, MANY)
        try:
            config = load_config(file)
        except ConfigError:
            assert answer[1].startswith(f"{CANNOT_READ}{file}"), texts
            outcomes.append("refused")
            continue
        threshold, quota = config.hwcoll_num_nodes, config.hwcoll_addrs_per_job
        caps = [config.hwcoll_max_addrs_per_job or quota, *(r.max_addrs for r in config.rules)]
        if threshold:
            assert answer == too_many(max(caps), threshold, quota), texts
        else:
            assert answer[0] == "", texts
            assert answer[1].startswith("slingshot: collectives are switched off"), texts
        outcomes.append("on" if threshold else "off")
    assert all(outcomes.count(outcome) > 20 for outcome in ("on", "off", "refused"))


def test_it_has_the_daemons_limits_and_keys(start, file):
    script = (SAMPLES / "job_submit.lua").read_text()
    assert f"MAX_INCLUDE_DEPTH, MAX_INCLUDES = {MAX_INCLUDE_DEPTH}, {MAX_INCLUDES} " in script
    assert f'RULE_KEYS = " {" ".join(RULE_KEYS)} "' in script
    file.write_text(f"{GOOD}Include 1")
    for depth in range(1, MAX_INCLUDE_DEPTH):
        file.with_name(str(depth)).write_text(f"Include {depth + 1}")
    rules = (f"RuleName=r{n} Account=project{n} Addrs={n}\n" for n in range(MAX_RULES))
    file.with_name(str(MAX_INCLUDE_DEPTH)).write_text("".join(rules))
    assert start().submit(8, MANY) == too_many(MAX_RULES - 1, 8, 4)


def test_the_cap_and_the_threshold_are_exact_at_submission_and_at_an_update(start, file):
    file.write_text(GOOD)
    controller = start()
    for how in "submit", "grow":
        assert controller.submit(8, 12, how=how) == ("hwcoll:3", "")
        assert controller.submit(8, 13, how=how) == too_many(12, 8, 4, addrs=13)
        assert controller.submit(7, 13, how=how) == ("", "")


def test_a_job_that_does_not_require_collectives_opens_no_file(start):
    controller = start()
    for expression in "submit(99)", "submit(99, 'auto', 99)", "submit(99, 'off')", "grow(99)":
        assert controller.ask(expression) == ["0", "", ""]
    assert controller.ask("opened") == ["0"]


def test_a_damaged_file_leaves_the_last_reading_or_else_one_licence(start, file):
    def write(text):
        return lambda: file.write_text(text)

    def sparse():
        with file.open("w") as stream:
            stream.truncate(2**40)

    file.with_name("fan").write_text("Include leaf\n" * MAX_INCLUDES)
    file.with_name("leaf").write_text("#")
    long = 100_000
    damage = [
        (lambda: None, "No such file"),
        (lambda: file.symlink_to(file), "Too many levels"),
        (lambda: file.symlink_to("/dev/zero"), "not UTF-8"),
        (sparse, "more than 2 MiB"),
        (write(""), "it is empty"),
        (write("# the first half of a comm"), "does not set hwcoll_num_nodes"),
        (write(GOOD[:25]), ":1: this is not Key=Value"),
        (write(GOOD[:36]), "hwcoll_addrs_per_job is unset"),
        (write(f"Include {file}"), "make a loop"),
        (write("Include fan"), "too many"),
        (write("Include absent"), "absent: No such file"),
        (write(f'Include "{" " * long}'), "Include needs one name"),
        (write("a" * long + " " * long + "b"), "not Key=Value"),
        (write(f"RuleName=a {'b' * long}{' ' * long},"), "Addrs needs a whole number"),
        (file.mkdir, "Is a directory"),
    ]
    file.write_text(GOOD)
    seasoned, fresh = start(), start()
    assert seasoned.submit(8) == ("hwcoll:1", "")
    for do, cause in damage:
        file.unlink(missing_ok=True)
        do()
        answers = seasoned.submit(8, 12), seasoned.submit(7), fresh.submit(1, 12)
        assert [licences for licences, _ in answers] == ["hwcoll:3", "", "hwcoll:1"], cause
        for _, told in answers:
            assert told.startswith(f"{CANNOT_READ}{file}:")
            assert cause in told
            assert "ask your administrator" in told
    file.rmdir()
    file.write_text(GOOD.replace("job=4", "job=6"))
    assert seasoned.submit(8, 12) == fresh.submit(8, 12) == ("hwcoll:2", "")


def test_an_empty_included_file_neither_lowers_the_cap_nor_switches_collectives_off(start, file):
    rules = file.with_name("rules")
    file.write_text(f"{GOOD}Include rules")
    rules.write_text("RuleName=a Addrs=20")
    seasoned = start()
    assert seasoned.submit(8, 20) == ("hwcoll:5", "")
    rules.write_text("")
    for text in GOOD, "fm_url=https://fm hwcoll_addrs_per_job=4\n":
        file.write_text(f"{text}Include rules")
        for controller in seasoned, start():
            licences, told = controller.submit(8, 20)
            assert licences == "hwcoll:5"
            assert told.startswith(f"{CANNOT_READ}{file}: {rules}: it is empty")
            assert "to restore it; if it is empty on purpose, write a comment (#) in it" in told


def test_the_first_file_that_exists_counts(start, file):
    places = [file.parent / name / file.name for name in ("named", ".", "script", "etc")]
    for threshold, place in enumerate(places, 1):
        place.parent.mkdir(exist_ok=True)
        place.write_text(f"{GOOD}hwcoll_num_nodes={threshold}")
    named = start(SLINGSHOT_CONF=places[0])
    assert named.submit(9, MANY) == too_many(12, 1, 4)
    places[0].unlink()
    assert named.submit(9)[1].startswith(f"{CANNOT_READ}{places[0]}: No such file")
    controller = start(shutil.copy(SAMPLES / "job_submit.lua", places[2].parent))
    for threshold, place in enumerate(places[1:-1], 2):
        assert controller.submit(9, MANY) == too_many(12, threshold, 4)
        place.unlink()
    assert controller.submit(9, MANY) == start().submit(9, MANY) == too_many(12, 4, 4)


def test_settings_in_the_script_override_the_file_or_do_without_it(start, file):
    controller = start()
    controller.ask("hwcoll.chain({min_nodes = 64})")
    assert (controller.submit(64), controller.submit(63)) == (("hwcoll:1", ""), ("", ""))
    assert "set min_nodes and addrs_per_job" in controller.submit(64, 9)[1]
    file.write_text("hwcoll_addrs_per_job=3")
    assert controller.submit(64, 9) == ("hwcoll:3", "")
    file.unlink()
    controller.ask("hwcoll.chain({min_nodes = 64, addrs_per_job = 2})")
    assert controller.submit(64, 9) == ("hwcoll:5", "")
    told = controller.submit(64, MANY)[1]
    assert told.startswith(f"slingshot: --hwcoll-addrs={MANY} is too many")
    assert told.endswith("at most 200 (hwcoll_num_nodes=64, hwcoll_addrs_per_job=2)")
    file.write_text(GOOD)
    assert controller.submit(64, MANY) == too_many(12, 64, 2)


def test_a_licence_that_stands_for_no_addresses_is_explained(start, file):
    file.write_text("hwcoll_num_nodes=2\nRuleName=a Addrs=8")
    licences, told = start().submit(2, 8)
    assert licences == "hwcoll:1"
    assert told.endswith("ask your administrator to set hwcoll_addrs_per_job")
