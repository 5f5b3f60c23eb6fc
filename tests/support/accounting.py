"""A cluster that keeps accounts: a real slurmdbd, on a MariaDB of its own.

    site = make_site(kind=AccountingCluster)  # or the `accounting_site` fixture, which shares one
    job = site.submit("true", "-A", "physics", "--qos=high", "-p", "gpu", user=USER)
    site.cluster.wait_for_accounting(job, "State") == {"State": "COMPLETED"}

root and both test users may use every account, QOS and partition. The first of each is the default.
The trees of other Slurm releases have no database, so a test that uses this is not marked `slurm`.
"""

import os
import subprocess

from slingshot.errors import SlingshotError
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import account, find_program
from tests.support.cluster import PluggedCluster
from tests.support.sandbox import is_listening
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for

ACCOUNTS = "general", "physics", "biology"
QOS = "normal", "high", "low"
PARTITIONS = "main", "gpu", "debug"

# Small, and never waiting for the disk: the data is thrown away.
_MARIADB_OPTIONS = (
    "--innodb-buffer-pool-size=32M",
    "--innodb-log-file-size=8M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--innodb-file-per-table=0",
    "--innodb-use-native-aio=0",
    "--debug-no-sync",
)


class AccountingCluster(PluggedCluster):
    def __init__(self, directory, munged, *arguments, extra_conf=(), **options):
        self._database_port, self._slurmdbd_port = free_port(), free_port()
        conf = [
            "AccountingStorageType=accounting_storage/slurmdbd",
            "AccountingStorageHost=127.0.0.1",
            f"AccountingStoragePort={self._slurmdbd_port}",
            f"AccountingStoragePass={munged.socket}",
            "AccountingStorageEnforce=associations,qos",
            *(f"PartitionName={name} Nodes=ALL State=UP" for name in PARTITIONS[1:]),
        ]
        super().__init__(directory, munged, *arguments, extra_conf=[*conf, *extra_conf], **options)

    def start_controller(self):
        if "slurmdbd" not in self._daemons:
            self._start_database()
            self._start_slurmdbd()
            self._add_associations()
        super().start_controller()

    def restart_slurmdbd(self, **settings):
        """With these settings beside the usual ones."""
        self._daemons.pop("slurmdbd").stop()
        self._start_slurmdbd(**settings)

    def sacctmgr(self, *words):
        return self.run("sacctmgr", "--immediate", *words)

    def sacct(self, job, *fields):
        """The job's latest row, by field. None until slurmctld has reported the job."""
        options = "--allocations", "--noheader", "--parsable2", f"--format={','.join(fields)}"
        rows = self.run("sacct", f"--jobs={job}", *options).stdout.splitlines()
        return (
            dict(zip(fields, rows[-1].split("|", len(fields) - 1), strict=True)) if rows else None
        )

    def wait_for_accounting(self, job, *fields):
        """Waits until slurmdbd knows that the job has ended, and returns its row."""

        def has_ended():
            # A short job's end can be stored before its start, which brings the partition and QOS.
            row = self.sacct(job, "End", "Partition")
            return row and row["End"] != "Unknown" and row["Partition"]

        wait_for(has_ended, f"slurmdbd to hear that job {job} has ended", 60)
        return self.sacct(job, *fields)

    def _start_database(self):
        data = self.directory / "mariadb"
        common = "--no-defaults", f"--datadir={data}", "--user=root", *_MARIADB_OPTIONS
        install = [find_program("mariadb-install-db"), *common, "--skip-test-db", "--force"]
        installed = subprocess.run(install, capture_output=True, text=True, timeout=120)
        if installed.returncode:
            raise SlingshotError(f"mariadb-install-db failed: {installed.stdout}{installed.stderr}")
        server = [
            find_program("mariadbd"),
            *common,
            "--skip-grant-tables",  # only this network namespace can reach it
            "--bind-address=127.0.0.1",
            f"--port={self._database_port}",
            f"--socket={data}/socket",
            f"--pid-file={data}/pid",
        ]
        database = self._start("mariadbd", [server], grace=0)
        database.wait_until(lambda: is_listening(self._database_port))

    def _start_slurmdbd(self, **extra):
        settings = {
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={self.munged.socket}",
            "DbdHost": "localhost",
            "DbdPort": self._slurmdbd_port,
            "SlurmUser": self.slurm_user,
            "PidFile": self.directory / "state/slurmdbd.pid",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "127.0.0.1",
            "StoragePort": self._database_port,
            "StorageUser": "root",
            **extra,
        }
        # slurmdbd looks beside slurm.conf, and insists on this mode and owner.
        conf = self.directory / "slurmdbd.conf"
        conf.touch(mode=0o600)
        conf.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        os.chown(conf, account(self.slurm_user).pw_uid, -1)
        command = [find_program("slurmdbd"), "-D"]
        slurmdbd = self._start("slurmdbd", [command], user=self.slurm_user, grace=0)
        slurmdbd.wait_until(lambda: is_listening(self._slurmdbd_port))

    def _add_associations(self):
        accounts, qos = f"Account={','.join(ACCOUNTS)}", f"QOS={','.join(QOS)}"
        self.sacctmgr("add", "qos", ",".join(QOS[1:]))  # slurmdbd makes "normal" itself
        self.sacctmgr("add", "cluster", self.name, qos, f"DefaultQOS={QOS[0]}")
        self.sacctmgr("add", "account", ",".join(ACCOUNTS))
        self.sacctmgr("add", "user", f"root,{USER},{OTHER_USER}", accounts)
        users = f"Name=root,{USER},{OTHER_USER}"
        self.sacctmgr("modify", "user", users, "set", f"DefaultAccount={ACCOUNTS[0]}")
