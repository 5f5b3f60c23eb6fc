"""A cluster with SwitchType=switch/slingshot_hwcoll, and no epilog."""

import subprocess
from pathlib import Path

from slingshot.sandbox.processes import find_program
from tests.support.cluster import PluggedCluster

SANITIZE = "-g -O1 -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"


def slurm_plugin_dir():
    prefix = Path(find_program("slurmctld")).resolve().parents[1]
    patterns = (f"{lib}/slurm*/auth_munge.so" for lib in ("lib*", "lib/*"))
    return next(path for pattern in patterns for path in prefix.glob(pattern)).parent


class SwitchCluster(PluggedCluster):
    """`plugin_dir` must have been built with --switch."""

    def _conf_lines(self):
        lines = [line for line in super()._conf_lines() if not line.startswith("EpilogSlurmctld=")]
        return [
            *lines,
            f"PluginDir={slurm_plugin_dir()}:{self.plugin_dir}",
            "SwitchType=switch/slingshot_hwcoll",
        ]


class SanitizedSwitchCluster(SwitchCluster):
    """For plugins built with SANITIZE: each program that loads one gets the sanitizers' library."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True)
        log = f"log_path={self.workdir}/sanitizer"
        self._sanitized = {
            "LD_PRELOAD": library.strip(),
            "ASAN_OPTIONS": f"{log}:detect_leaks=0",  # Slurm frees nothing at exit
            "UBSAN_OPTIONS": log,
        }

    def sanitizer_reports(self):
        return "".join(path.read_text() for path in self.workdir.glob("sanitizer.*"))

    def popen(self, *argv, env=None, **options):
        if argv[0] in ("srun", "sbatch", "salloc"):
            env = self._sanitized | (env or {})
        return super().popen(*argv, env=env, **options)

    def _start(self, name, commands, **options):
        options.setdefault("env", self.env | self._sanitized)
        return super()._start(name, commands, **options)
