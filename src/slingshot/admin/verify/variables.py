"""Compares each task's variables with the grant that the settings and the record call for."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from slingshot.admin.verify.task import TOKEN, Task
from slingshot.errors import SlingshotError
from slingshot.model import Grant
from slingshot.slurm import hostlists


def check_variables(tasks: Sequence[Task], grant: Grant) -> str:
    expected = grant.environment()
    expected[TOKEN] = hashlib.sha256(grant.token.encode()).hexdigest()
    faults = defaultdict[str, list[str]](list)
    for task in tasks:
        for fault in _faults(task, expected):
            faults[fault].append(task.node)
    if faults:
        raise SlingshotError(
            "; ".join(f"{fault} on {hostlists.fold(nodes)}" for fault, nodes in faults.items()),
            remedy="check the plugin and TaskProlog on those nodes, "
            "and that the daemon has been reloaded since slingshot.conf changed",
        )
    return f"all {len(tasks)} task(s) have the right {len(expected)} variables"


def _faults(task: Task, expected: dict[str, str]) -> Iterator[str]:
    for name, wanted in expected.items():
        if (value := task.variables[name]) and value != wanted:
            wrong = "is not the record's" if name == TOKEN else f'is "{value}", not "{wanted}"'
            yield f"{name} {wrong}"
    unset = [name for name in expected if not task.variables[name]]
    if len(unset) == len(expected):
        yield "none of the variables is set"
    elif unset:
        yield f"{', '.join(unset)} {'is' if len(unset) == 1 else 'are'} not set"
