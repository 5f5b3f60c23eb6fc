"""`install` and `uninstall`."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from slingshot.admin.install import build
from slingshot.admin.install.manifest import MANIFEST, File, Installation
from slingshot.admin.install.samples import LIB, SHARE
from slingshot.cli.main import main
from slingshot.config import load_config
from slingshot.slurm.versions import installed_slurm_release
from tests.support.samples import SAMPLES, write_admin
from tests.support.site import tasks_in, write_script
from tests.support.users import USER

HERE = socket.gethostname()
STOCK = "SwitchParameters=fm_url=https://fm,hwcoll_num_nodes=64"


@pytest.fixture
def slurm_dir(tmp_path, monkeypatch):
    """The folder of slurm.conf, which is empty."""
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    return tmp_path


@pytest.fixture
def prefix(public_dir):
    return public_dir / "opt/slingshot"


@pytest.fixture
def admin(prefix, public_dir, slurm_dir, plugin_dir, monkeypatch, capsys):
    """Runs a command in this process. The session's plugin saves compiling it each time."""
    built = {name: (plugin_dir / name).read_bytes() for name in build.MODES}
    monkeypatch.setattr(build, "compile_plugin", lambda _: built)
    monkeypatch.setenv("SLINGSHOT_CONF", str(public_dir / "slingshot.conf"))

    def run(command, *options, status=0):
        assert main([command, "--prefix", str(prefix), *map(str, options)]) == status
        return capsys.readouterr()

    return run


def actions(output):
    return {Path(file["path"]).name: file["action"] for file in json.loads(output.out)["files"]}


@pytest.mark.slurm
def test_printed_lines_give_an_ordinary_user_collectives_under_any_umask(site, prefix):
    site.start_daemon(cleanup_period=86400)
    site.cluster.set_plugstack("")
    write_script(site.cluster.directory / "epilog", "#!/bin/sh\n")
    config = site.directory / "slingshot.conf"
    script = write_admin(site.directory)
    command = [script, "--config", config, "install", "--prefix", prefix]
    output = subprocess.check_output(command, umask=0o077, env=site.cluster.env, text=True)

    (line,) = re.findall(r"(?m)^  (optional .* min_nodes=2)$", output)
    site.cluster.set_plugstack(f"{line} timeout_ms=30000")
    (epilog,) = re.findall(r"\S+/slingshot-epilog\b", output.partition("Optionally")[2])
    epilog = epilog.removeprefix("EpilogSlurmctld=")
    write_script(site.cluster.directory / "epilog", f"#!/bin/sh\nexec {epilog}\n")
    result = site.run("srun", "-N2", site.show_env, user=USER)
    assert [len(env) for env in tasks_in(result.stdout)] == [6, 6]
    site.wait_until_tidy()

    programs = build.PLUGIN, build.NOTIFY, "slingshot-epilog", "slingshot-admin"
    for path in prefix.parent.rglob("*"):
        runs = path.is_dir() or path.name in programs
        assert path.stat().st_mode & 0o7777 == (0o755 if runs else 0o644), path
    start = f"{script} --config {config}"
    assert f"ExecStart={start} serve\n" in (prefix / SHARE / "slurm-slingshot.service").read_text()
    assert f"root {start} cleanup\n" in (prefix / SHARE / "slurm-slingshot.cron").read_text()

    uninstall = "uninstall", "--prefix", prefix
    for name in "slingshot-pause", "slingshot-outage":
        terms = "StartTime=now+1day", "Duration=1", "Users=root", "Nodes=n1", "Flags=OVERLAP"
        site.run("scontrol", "create", f"ReservationName={name}", *terms)
    refusal = site.admin(*uninstall, check=False)
    steps = re.findall(r"(?m)^  - (.*)", refusal.stderr)
    assert (refusal.returncode, len(steps)) == (1, 4), refusal.stderr
    for command in re.findall(r"`(scontrol delete .*?)`", refusal.stderr):
        site.run(*command.split())
    site.cluster.plug()
    assert site.admin(*uninstall).returncode == 0
    assert not prefix.exists()


@pytest.mark.parametrize(
    ("name", "text", "step"),
    [
        ("plugstack.conf", "optional {lib}/spank_slingshot.so", "plugstack.conf:1"),
        ("slurm.conf", "EpilogSlurmctld={lib}/slingshot-notify\nEpilogSlurmctld=/x", "which runs"),
        ("slurm.conf", "EpilogSlurmctld={share}/slingshot-epilog", "slingshot-epilog"),
        ("epilog", "{lib}/slingshot-notify server=a:1", "/epilog, which runs"),
        ("epilog", '"$LIB/slingshot-notify"', "/epilog, which runs"),
        ("slurm.conf", "SwitchType=switch/slingshot_hwcoll", "restore SwitchType"),
        ("job_submit.lua", 'dofile("{share}/job_submit.lua").chain()', "the line that loads"),
        ("job_submit.lua", None, "JobSubmitPlugins"),
        ("hwcoll.lua", None, "hwcoll.lua out of"),
    ],
)
def test_uninstall_removes_nothing_while_slurms_files_name_it(
    admin, prefix, slurm_dir, monkeypatch, name, text, step
):
    admin("install")
    monkeypatch.setenv("PATH", "/nonexistent")  # Slurm's commands are gone
    (slurm_dir / "slurm.conf").write_text(f"EpilogSlurmctld={slurm_dir}/epilog")
    (slurm_dir / "epilog").write_text("/elsewhere/slingshot-notify")
    (slurm_dir / "plugstack.conf").write_text("optional /elsewhere/spank_slingshot.so")
    (slurm_dir / "job_submit.lua").write_text(f'dofile("{slurm_dir}/hwcoll.lua").chain()')
    (slurm_dir / name).unlink(missing_ok=True)
    if text:
        (slurm_dir / name).write_text(text.format(lib=prefix / LIB, share=prefix / SHARE))
    else:
        (slurm_dir / name).symlink_to(prefix / SHARE / "job_submit.lua")
    before = set(prefix.rglob("*"))
    assert step in admin("uninstall", status=1).err
    assert set(prefix.rglob("*")) == before
    (slurm_dir / name).unlink()
    admin("uninstall")
    assert not prefix.exists()


def test_completion_is_put_where_shells_look_and_removed_again(admin, prefix):
    admin("install")
    assert (
        "--all-nodes"
        in (prefix / "share/bash-completion/completions/slingshot-admin.bash").read_text()
    )
    assert (prefix / "share/zsh/site-functions/_slingshot-admin").read_text().startswith("#compdef")
    admin("uninstall")
    assert not prefix.exists()


def test_ships_every_sample_and_leaves_no_packaged_path_in_them(admin, prefix):
    admin("install")
    for sample in SAMPLES.iterdir():
        text = (prefix / SHARE / sample.name).read_text()
        assert not re.search("/usr/lib/slurm-slingshot|/usr/bin/slingshot|DAEMON-HOST", text)
        assert sample.suffix != ".lua" or text == sample.read_text()


@pytest.mark.parametrize(
    ("config", "slurm", "arguments", "warning"),
    [
        (None, "", f"{HERE}:6825", "does not exist, so the line lacks min_nodes"),
        (None, STOCK, f"{HERE}:6825 min_nodes=64", "the threshold of Slurm's own plugin"),
        (None, "AuthInfo=socket=/s", f"{HERE}:6825 munge_socket=/s", "lacks min_nodes"),
        ("listen=0.0.0.0:7 hwcoll_num_nodes=8", STOCK, f"{HERE}:7 min_nodes=8", None),
        ("listen=[::1]:7 munge_socket=/m", "AuthInfo=/s", "[::1]:7 munge_socket=/m", "sets no"),
        (
            "listen=a:1 hwcoll_num_nodes=8",
            "AuthInfo=socket=/s",
            "a:1 munge_socket=/s min_nodes=8",
            "add munge_socket=/s to",
        ),
    ],
)
def test_the_line_follows_the_files(admin, prefix, slurm_dir, config, slurm, arguments, warning):
    (slurm_dir / "slurm.conf").write_text(slurm)
    if config:
        Path(os.environ["SLINGSHOT_CONF"]).write_text(config)
    report = json.loads(admin("install", "--json").out)
    assert report["plugstack_line"] == f"optional {prefix}/{LIB}/{build.PLUGIN} server={arguments}"
    # This checkout may be in a private folder.
    warnings = [text for text in report["warnings"] if "closed to some users" not in text]
    assert [warning in text for text in warnings] == ([True] if warning else [])
    named = load_config(prefix / SHARE / "slingshot.conf").munge_socket
    assert re.findall("munge_socket=(/.)", arguments) == ([str(named)] if named else [])


def test_a_second_run_drops_nothing(admin, prefix, slurm_dir, capsys):
    def arguments(*options):
        line = json.loads(admin("install", "--json", *options).out)["plugstack_line"]
        assert (prefix / SHARE / "plugstack.conf").read_text().endswith(f"\n{line}\n")
        return line.split(maxsplit=2)[2]

    config = Path(os.environ["SLINGSHOT_CONF"])
    assert arguments("--server", "a:6825") == arguments() == "server=a:6825"
    config.write_text("listen=:7 hwcoll_num_nodes=8")
    assert arguments() == f"server={HERE}:7 min_nodes=8"
    assert arguments("--server", "a:7,b:7") == arguments() == "server=a:7,b:7 min_nodes=8"

    (slurm_dir / "slurm.conf").touch()
    line = "optional /x/spank_slingshot.so server=c:7,d:7 default=off min_nodes={} daemon_user=me"
    (slurm_dir / "plugstack.conf").write_text(line.format(2))
    assert arguments() == line.format(8).split(maxsplit=2)[2]
    assert arguments("--server", "e:7") == "server=e:7 default=off min_nodes=8 daemon_user=me"
    assert main(["config", "check"]) == 0
    assert f"  {line.format(8)}\n" in capsys.readouterr().out
    assert "no server= with port" not in admin("install").err
    config.write_text("listen=:9 hwcoll_num_nodes=8")
    assert "no server= with port 9" in admin("install").err


def test_a_wrapper_keeps_its_address_until_there_is_a_line(admin, prefix, slurm_dir):
    (slurm_dir / "slurm.conf").touch()
    wrapper = File(b"#!/bin/sh\nslingshot-notify server=a:6825\n", 0o755)
    Installation(prefix).install({f"{SHARE}/slingshot-epilog": wrapper})
    output = admin("install", "--json")
    assert actions(output)["slingshot-epilog"] == "unchanged"
    assert "keeps its own server=" in output.out
    (slurm_dir / "plugstack.conf").write_text("optional /x/spank_slingshot.so server=a:6825")
    assert actions(admin("install", "--json"))["slingshot-epilog"] == "replaced"


@pytest.mark.parametrize(
    ("moved", "theirs", "advice"),
    [
        (False, "", f"EpilogSlurmctld={{}}/{LIB}/slingshot-notify\n"),
        (True, "", f"EpilogSlurmctld={{}}/{SHARE}/slingshot-epilog\n"),
        (False, "EpilogSlurmctld=/bin/true", "site_epilog="),
    ],
)
def test_the_wrapper_is_advised_only_where_it_is_needed(
    admin, prefix, slurm_dir, monkeypatch, moved, theirs, advice
):
    conf = slurm_dir / "slurm.conf"
    conf.write_text(theirs)
    if not moved:
        monkeypatch.setattr("slingshot.cli.install.default_slurm_conf", lambda _: conf)
    if theirs and installed_slurm_release() >= "24.05":
        advice = "/slingshot-notify\n"
    assert advice.format(prefix) in admin("install").out
    assert (str(conf) in (prefix / SHARE / "slingshot-epilog").read_text()) == moved
    monkeypatch.setenv("SLURM_CONF", str(slurm_dir / "absent"))
    assert actions(admin("install", "--json"))["slingshot-epilog"] == "unchanged"


@pytest.mark.parametrize(
    ("auth_type", "config", "auth", "advice"),
    [
        ("auth/slurm", None, "slurm", None),
        ("auth/slurm", "auth=munge,slurm", "slurm", None),
        ("auth/munge", "auth=slurm,munge", "munge", None),
        (None, "auth=slurm", "slurm", None),
        ("auth/slurm", "munge_socket={socket}.absent", "slurm", "set auth=slurm in it"),
        ("auth/slurm", "munge_socket={socket}", "munge", "set auth=munge,slurm in it"),
    ],
)
def test_auth_follows_slurms_authtype(
    admin, prefix, slurm_dir, munged, auth_type, config, auth, advice
):
    if auth_type:
        (slurm_dir / "slurm.conf").write_text(f"AuthType={auth_type}\n")
    if config:
        Path(os.environ["SLINGSHOT_CONF"]).write_text(config.format(socket=munged.socket))
    report = json.loads(admin("install", "--json").out)
    assert (" auth=slurm" in report["plugstack_line"]) == (auth == "slurm")
    assert load_config(prefix / SHARE / "slingshot.conf").auth == (auth,)
    warnings = [warning for warning in report["warnings"] if "AuthType" in warning]
    assert [advice in warning for warning in warnings] == ([True] if advice else [])


def test_unit_and_cron_find_a_slurm_outside_the_usual_folders(admin, prefix, tmp_path):
    (tmp_path / "bin").mkdir()
    write_script(tmp_path / "bin/squeue", "#!/bin/sh\n")
    admin("install", "--slurm-prefix", tmp_path)
    for name in "slurm-slingshot.service", "slurm-slingshot.cron":
        assert f"PATH={tmp_path}/bin:" in (prefix / SHARE / name).read_text()


def test_second_run_changes_nothing_and_uninstall_leaves_nothing(admin, public_dir):
    written = actions(admin("install", "--json"))
    assert set(written.values()) == {"written"}
    assert actions(admin("install", "--json")) == dict.fromkeys(written, "unchanged")
    assert "slingshot-admin cleanup" in admin("uninstall").out
    assert list(public_dir.iterdir()) == []
    assert "Nothing that install wrote" in admin("uninstall").err


def test_upgrade_and_uninstall_keep_what_the_administrator_changed(admin, prefix):
    admin("install", "--server", "old:1")
    epilog = prefix / SHARE / "slingshot-epilog"
    epilog.write_text("mine")
    (prefix / LIB / "notes").write_text("mine")

    output = admin("install", "--server", "new:1", "--json")
    changes = {name: action for name, action in actions(output).items() if action != "unchanged"}
    assert changes == {
        "plugstack.conf": "replaced",
        "slingshot-epilog": "kept",
        "slingshot-epilog.new": "written",
    }
    assert "server=new:1" in (prefix / SHARE / "plugstack.conf").read_text()
    assert f"{epilog} is not as install wrote it, and was kept" in admin("install").err

    assert actions(admin("uninstall", "--json"))["slingshot-epilog"] == "kept"
    left = {path: path.read_text() for path in prefix.rglob("*") if path.is_file()}
    assert left == {epilog: "mine", prefix / LIB / "notes": "mine"}


@pytest.mark.parametrize("owner", ["pip", "the site"])
def test_pips_command_is_replaced_and_put_back_but_the_sites_is_kept(admin, prefix, owner):
    (prefix / "bin").mkdir(parents=True)
    command = write_admin(prefix / "bin")
    if owner != "pip":
        command.write_text("#!/bin/sh\n")
    before = command.read_text()
    first, second = (actions(admin("install", "--json"))[command.name] for _ in range(2))
    assert (first, second) == (("replaced", "unchanged") if owner == "pip" else ("kept", "kept"))
    admin("uninstall")
    assert (list(command.parent.iterdir()), command.read_text()) == ([command], before)


def test_a_kept_plugin_for_another_slurm_is_a_failure(admin, prefix):
    (prefix / LIB).mkdir(parents=True)
    (prefix / LIB / build.PLUGIN).write_bytes(b"slingshot-built-for-slurm=20.11\0")
    assert f"move {prefix}/{LIB}/{build.PLUGIN}.new over it" in admin("install", status=1).err


@pytest.mark.parametrize("text", ["{", "[]", '{"files": {"../x": []}, "folders": []}'])
def test_a_damaged_manifest_stops_both_commands_and_the_remedy_works(admin, prefix, text):
    admin("install")
    (prefix / MANIFEST).write_text(text)
    for command in "install", "uninstall":
        assert "is damaged, so nothing was touched" in admin(command, status=1).err
    (prefix / MANIFEST).unlink()
    admin("install")
    assert set(actions(admin("uninstall", "--json")).values()) == {"removed"}
    assert not list(prefix.rglob("slurm-slingshot"))


def test_bad_arguments_write_nothing(admin, public_dir):
    assert "cannot be named in" in admin("install", "--prefix", public_dir / "a b", status=2).err
    assert "such as ctl1:6825" in admin("install", "--server", "host", status=2).err
    assert "cannot write under" in admin("install", "--prefix", "/dev/null/x", status=1).err
    assert list(public_dir.iterdir()) == []


@pytest.mark.parametrize("closed", ["venv", "python", "python/python3"])
def test_warns_of_a_python_that_users_cannot_run(admin, public_dir, monkeypatch, closed):
    for name in "venv", "python":
        (public_dir / name).mkdir()
        (public_dir / name).chmod(0o755)
    write_script(public_dir / "python/python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (public_dir / "venv/python").symlink_to(public_dir / "python/python3")
    monkeypatch.setattr(sys, "executable", str(public_dir / "venv/python"))
    assert not re.search(f"{public_dir}\\S* is closed", admin("install").err)
    (public_dir / closed).chmod(0o700)
    assert f"{public_dir / closed} is closed to some users" in admin("install").err


def test_warns_of_a_folder_that_users_cannot_enter(admin, public_dir):
    public_dir.chmod(0o700)
    assert f"not every user may enter {public_dir}," in admin("install").err
