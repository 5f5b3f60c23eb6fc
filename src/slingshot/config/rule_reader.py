"""Reads the RuleName= lines of slingshot.conf."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from slingshot.config.lines import PLAIN_QUOTES, checking
from slingshot.config.rules import Rule
from slingshot.config.settings import PARSERS, parse_names
from slingshot.errors import ConfigError
from slingshot.text import printable

MAX_RULES = 10_000

_START = re.compile(r"\s*rulename\s*=", re.IGNORECASE)
_KEY = re.compile(r'\s*([^\s=",]+)\s*=\s*')
# A word that is followed by "=" is the next key.
_ITEM = r'(?:"[^"]*"|[^\s=",]++(?!\s*=))'
_VALUE = re.compile(rf"{_ITEM}(?:(?:\s*,)+\s*{_ITEM})*(?:\s*,)*+(?=\s|$)")
_SYNTAX = "write Key=Value with blanks between the pairs, and commas only within a list"


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]{1,64}", text):
        raise ValueError("use up to 64 letters, digits and the signs . _ + -")
    return text


def _names(text: str) -> frozenset[str]:
    return parse_names(text.lower(), "to match all")


_number = PARSERS["hwcoll_addrs_per_job"]
# By the key as it is documented: the field of Rule, and its parser.
_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "RuleName": ("name", _name),
    "Partition": ("partitions", _names),
    "QOS": ("qos", _names),
    "Account": ("accounts", _names),
    "User": ("users", _names),
    "MinNodes": ("min_nodes", _number),
    "Addrs": ("addrs", _number),
    "MaxAddrs": ("max_addrs", _number),
}
RULE_KEYS = {key.lower(): key for key in _FIELDS}


def starts_rule(line: str, position: int = 0) -> bool:
    return bool(_START.match(line, position))


def stray_rule_key(key: str, place: str) -> ConfigError:
    return ConfigError(
        f"{place}: {RULE_KEYS[key]}: this key belongs to a rule",
        remedy="begin the line with RuleName=NAME, or end the rule's line before it with \\",
    )


def parse_rules(lines: Iterable[tuple[str, str]]) -> tuple[Rule, ...]:
    """Takes each rule's place and text, in order. Raises ConfigError."""
    rules: dict[str, Rule] = {}
    for place, text in lines:
        rule = _parse_rule(text, place)
        if twin := rules.get(rule.name.lower()):
            problem = f"{place}: RuleName: {rule.name} is also the name of the rule at {twin.place}"
            raise ConfigError(problem, remedy="rename one of them")
        if len(rules) == MAX_RULES:
            problem = f"{place}: RuleName: there are more than {MAX_RULES} rules"
            raise ConfigError(problem, remedy="join rules by listing several names in one")
        rules[rule.name.lower()] = rule
    return tuple(rules.values())


def _parse_rule(text: str, place: str) -> Rule:
    values: dict[str, Any] = {}
    for key, raw in _pairs(text, place):
        field, parse = _FIELDS[key]
        if field in values:
            remedy = "put each rule on a line of its own" if field == "name" else "give it once"
            raise ConfigError(f"{place}: {key}: it is given twice in one rule", remedy=remedy)
        with checking(f"{place}: {key}", value := " ".join(raw.split())):
            if re.search("['\u2018\u2019\u201c\u201d]", value):
                raise ValueError(PLAIN_QUOTES)
            values[field] = parse(value)
    if "addrs" not in values:
        raise ConfigError(
            f"{place}: Addrs: rule {values['name']} lacks it",
            remedy="add Addrs=N, or Addrs=0 for no collectives; end a line with \\ to continue it",
        )
    addrs, most = values["addrs"], values.setdefault("max_addrs", values["addrs"])
    if most < addrs:
        problem = f"{place}: MaxAddrs: {most} is below Addrs={addrs}"
        raise ConfigError(problem, remedy="raise it, or leave it out")
    if most and not addrs:
        problem = f"{place}: MaxAddrs: Addrs=0 allows no collectives at all"
        raise ConfigError(problem, remedy="raise Addrs, or leave MaxAddrs out")
    return Rule(**values, place=place)


def _pairs(text: str, place: str) -> Iterator[tuple[str, str]]:
    text, position, key = text.rstrip(), 0, "RuleName"
    while position < len(text):
        if not (head := _KEY.match(text, position)):
            rest = printable(text[position:].strip(), 40)
            raise ConfigError(f'{place}: {key}: cannot read "{rest}" after it', remedy=_SYNTAX)
        key = _known_key(head[1], place)
        if not (value := _VALUE.match(text, head.end())):
            if head.end() == len(text) or (
                text[head.end() - 1].isspace() and _KEY.match(text, head.end())
            ):
                raise ConfigError(f"{place}: {key}: it has no value", remedy="give it one")
            rest = printable(text[head.end() :], 40)
            remedy = _SYNTAX + ("; close the quotes" if text.count('"') % 2 else "")
            raise ConfigError(f'{place}: {key}: cannot read "{rest}"', remedy=remedy)
        yield key, value[0].replace('"', "").rstrip(", \t").strip()
        position = value.end()


def _known_key(word: str, place: str) -> str:
    if key := RULE_KEYS.get(word.lower()):
        return key
    import difflib  # slow to import, and needed only here

    problem = f"{place}: {printable(word, 40)}: a rule has no such key"
    if word.lower() in PARSERS:
        raise ConfigError(problem, remedy="put it on a line of its own; a rule's quota is Addrs")
    if close := difflib.get_close_matches(word.lower(), RULE_KEYS, n=1, cutoff=0.8):
        raise ConfigError(f"{problem}; did you mean {RULE_KEYS[close[0]]}?")
    raise ConfigError(problem, remedy=f"use {', '.join(_FIELDS)}")
