"""The output of `doctor --json`, checked for its shape and easy to query."""

import json

from slingshot.admin.doctor.examine import CHECKS

BAD = "warning", "failure"
IDS = [check for ids in CHECKS.values() for check in ids]


class Report:
    def __init__(self, status, output):
        self.status = status
        self.checks = json.loads(output)["checks"]
        assert json.loads(output)["ok"] == (status == 0)
        assert list(dict.fromkeys(check["id"] for check in self.checks)) == IDS
        assert all(check["remedy"] for check in self.checks if check["status"] in BAD)

    @property
    def problems(self):
        return {c["id"]: c["status"] for c in self.checks if c["status"] in BAD}

    def ids(self, status):
        return {check["id"] for check in self.checks if check["status"] == status}

    def text(self, id):
        return " ".join(f"{c['detail']} {c['remedy']}" for c in self.checks if c["id"] == id)

    def data(self, id):
        return next(check["data"] for check in self.checks if check["id"] == id)
