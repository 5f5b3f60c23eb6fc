"""Checks that each rule can match a job, and that Slurm has what it names."""

import pwd
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, product

from slingshot.admin.doctor.facts import Background, Facts
from slingshot.admin.findings import Finding, Outcome, Unavailable, info, skipped, warning
from slingshot.config import Config
from slingshot.config.rules import Rule
from slingshot.errors import TryAgain
from slingshot.slurm import names
from slingshot.slurm.nodes import count_by_state
from slingshot.text import counted, printable

_MAX_SHOWN = 20
# A rule with more combinations of names than this is taken to have one that gets through.
_MAX_COMBINATIONS = 10_000


def check_order(facts: Facts) -> Outcome:
    config, found = facts.config, []
    for rule in config.rules:
        if earlier := hidden_by(config, rule):
            detail = f"{_named(rule)} can never match: all its jobs go to {', '.join(earlier)}"
            remedy = "move it up, since the first matching rule wins, or remove it"
            found.append(warning(detail, remedy))
    count = counted(len(config.rules), "rule")
    good = f"of {count}, none is hidden by earlier ones" if config.rules else "there are no rules"
    return _at_most(found) or good


def hidden_by(config: Config, rule: Rule) -> list[str]:
    """The earlier rules that, between them, take every job that `rule` fits. Else nothing."""
    # Fewest nodes, and a name that no list has, are the likeliest to slip past those rules.
    nodes = max(rule.min_nodes, config.hwcoll_num_nodes)
    lists = [sorted(one) or [""] for one in (rule.partitions, rule.qos, rule.accounts, rule.users)]
    jobs = product(*lists)
    winners: dict[str, None] = {}
    for partition, qos, account, user in islice(jobs, _MAX_COMBINATIONS):
        winner = config.rule_index.first_match(partition, qos, account, user, None, nodes)
        if not winner or winner is rule:
            return []
        winners[winner.name] = None
    return [] if next(jobs, None) else list(winners)


def check_names(facts: Facts) -> Outcome:
    if not facts.config.rules:
        return "there are no rules"
    facts.require_slurm()
    checks = _partitions(facts), _sizes(facts), _qos_and_accounts(facts), _users(facts)
    running = [Background(partial(_at_most, one), "Slurm", facts.options.timeout) for one in checks]
    found = []
    for outcome in running:
        try:
            found += outcome.result()
        except (TryAgain, Unavailable) as error:
            found.append(skipped(f"some names could not be checked: {error}"))
    return found or "every name in the rules is known to Slurm"


def _partitions(facts: Facts) -> Iterator[Finding]:
    existing = sorted(names.partitions(facts.slurm))
    yield from _lacking(facts, "a partition", lambda rule: rule.partitions, set(existing))
    named = {name for rule in facts.config.rules for name in rule.partitions}
    for name in sorted(named):
        if len(twins := [one for one in existing if one.lower() == name]) > 1:
            detail = f"rules ignore case, so {' and '.join(twins)} are one partition to them"
            yield warning(printable(detail), "rename one, if they should differ")


def _sizes(facts: Facts) -> Iterator[Finding]:
    if sized := [rule for rule in facts.config.rules if rule.min_nodes]:
        nodes = sum(count_by_state(facts.slurm).values())
        for rule in sized:
            if rule.min_nodes > nodes:
                detail = f"{_named(rule)} can never match: the cluster has only {nodes} nodes"
                yield warning(detail, f"lower its MinNodes={rule.min_nodes}")


def _qos_and_accounts(facts: Facts) -> Iterator[Finding]:
    by_qos = [rule for rule in facts.config.rules if rule.qos]
    by_account = [rule for rule in facts.config.rules if rule.accounts]
    if not (by_qos or by_account):
        return
    settings = facts.slurm_settings()
    has_slurmdbd = "slurmdbd" in settings["accountingstoragetype"]
    if by_qos and has_slurmdbd:
        yield from _lacking(facts, "a QOS", lambda rule: rule.qos, names.qos())
    elif by_qos:
        for rule in by_qos:
            detail = f"{_named(rule)} can never match: without slurmdbd, jobs have no QOS"
            yield warning(detail, "go by Partition or User instead")
    if by_account and "associations" in settings["accountingstorageenforce"]:
        yield from _lacking(facts, "an account", lambda rule: rule.accounts, names.accounts())
    elif by_account:
        yield info(
            f"any user can name any account, and so choose {_named(by_account[0])}",
            "set AccountingStorageEnforce=associations in slurm.conf, if that matters",
        )


def _users(facts: Facts) -> Iterator[Finding]:
    named = {name for rule in facts.config.rules for name in rule.users}
    known = {name for name in named if name.isdecimal()}
    for name in named - known:
        with suppress(KeyError):
            known.add(pwd.getpwnam(name).pw_name)
    if named - known:  # the rules' names are in lower case, and an account's may not be
        known |= {entry.pw_name for entry in pwd.getpwall()}
    yield from _lacking(facts, "a user", lambda rule: rule.users, known, "this host")


def _lacking(
    facts: Facts,
    kind: str,
    listed: Callable[[Rule], frozenset[str]],
    existing: set[str],
    who: str = "Slurm",
) -> Iterator[Finding]:
    folded = {name.lower() for name in existing}
    for rule in facts.config.rules:
        if missing := listed(rule) - folded:
            effect = "can never match, as it " if missing == listed(rule) else ""
            shown = printable(", ".join(sorted(missing)), 100)
            detail = f"{_named(rule)} {effect}names {kind} that {who} lacks: {shown}"
            hint = "; to match all, leave the key out" if "all" in missing else ""
            yield warning(detail, f"correct or remove the name{hint}")


def _at_most(findings: Iterable[Finding]) -> list[Finding]:
    found = list(findings)
    if more := len(found[_MAX_SHOWN:]):
        found[_MAX_SHOWN:] = [warning(f"and {more:,} more like these", "fix those above first")]
    return found


def _named(rule: Rule) -> str:
    return f"rule {rule.name} ({rule.place})"
