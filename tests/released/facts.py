"""Reads the released facts, and puts today's output in the same form."""

import json
from pathlib import Path

DATA = Path(__file__).parent / "data"
CHECKOUT = Path(__file__).parents[2]

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_CODES = "action", "code", "mode", "outcome", "state", "status", "by", "use"


def lines_of(name):
    lines = (DATA / name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def assert_keeps(name, facts):
    """Every line of data/output/NAME.txt is among `facts`."""
    lost = [line for line in lines_of(f"output/{name}.txt") if line not in facts]
    assert not lost, f"{name} no longer has: {lost}"


def assert_within(old, new, path=""):
    """`new` has every value of the JSON document `old`, and perhaps more keys."""
    if isinstance(old, dict):
        for key, item in old.items():
            assert key in new, f"{path}.{key} is gone"
            assert_within(item, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for pair in zip(old, new, strict=True):
            assert_within(*pair, f"{path}[]")
    else:
        assert new == old, path


def json_facts(value, path=""):
    """Each key's path, the type of its value, and the value itself where scripts branch on it."""
    facts = {path}
    if isinstance(value, dict):
        for key, item in value.items():
            facts |= json_facts(item, f"{path}.{key}")
    elif isinstance(value, list):
        facts.add(f"{path}: list")
        for item in value:
            check = item.get("id", "") if isinstance(item, dict) else ""
            facts |= json_facts(item, f"{path}[]") | json_facts(item, f"{path}[{check}]")
    elif value is not None:
        facts.add(f"{path}: {_TYPES[type(value)]}")
        if path.rpartition(".")[2] in _CODES:
            facts.add(f"{path} = {value}")
    return facts


def assert_json(name, result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    document = json.loads(result.stdout)
    assert_keeps(name, json_facts(document))
    return document
