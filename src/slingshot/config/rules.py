"""The RuleName= lines of slingshot.conf, and a quick way to find the first that fits a job."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """An empty set is no condition. The names in the sets are in lower case."""

    name: str
    addrs: int
    max_addrs: int
    partitions: frozenset[str] = frozenset()
    qos: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()  # names, or uids in decimal
    min_nodes: int = 0
    place: str = field(default="", compare=False)  # FILE:LINE


class _Condition:
    """For one kind of name, the rules that each name satisfies."""

    def __init__(self, lists: Iterable[frozenset[str]]) -> None:
        self._unconditional = 0
        self._by_name: dict[str, int] = {}
        for position, names in enumerate(lists):
            if not names:
                self._unconditional |= 1 << position
            for name in names:
                self._by_name[name] = self._by_name.get(name, 0) | 1 << position

    def met_by(self, name: str) -> int:
        return self._unconditional | self._by_name.get(name.lower(), 0)


class RuleIndex:
    """A lookup does not walk the rules. A set of rules is an integer, with bit N for rule N."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._partitions = _Condition(rule.partitions for rule in rules)
        self._qos = _Condition(rule.qos for rule in rules)
        self._accounts = _Condition(rule.accounts for rule in rules)
        self._users = _Condition(rule.users for rule in rules)
        by_size = sorted((rule.min_nodes, position) for position, rule in enumerate(rules))
        self._sizes = [size for size, _ in by_size]
        self._smallest = [0]  # at N, the N rules with the lowest MinNodes
        for _, position in by_size:
            self._smallest.append(self._smallest[-1] | 1 << position)

    def first_match(
        self, partition: str, qos: str, account: str, user: str, uid: int | None, nodes: int
    ) -> Rule | None:
        matching = (
            self._smallest[bisect_right(self._sizes, nodes)]
            & self._partitions.met_by(partition)
            & self._qos.met_by(qos)
            & self._accounts.met_by(account)
            & (self._users.met_by(user) | self._users.met_by("" if uid is None else str(uid)))
        )
        lowest_bit = matching & -matching
        return self._rules[lowest_bit.bit_length() - 1] if matching else None
