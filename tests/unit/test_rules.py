"""RuleName= lines as people type them."""

import pytest

from slingshot import ConfigError, load_config
from slingshot.config.rule_reader import MAX_RULES
from slingshot.config.rules import Rule

CLEAN = """\
RuleName=debug Partition=debug Addrs=0
RuleName=capability Partition=gpu,large MinNodes=1024 Addrs=15 MaxAddrs=64
RuleName=friends QOS=high Account=physics User=alice,1234 Addrs=8
"""
EXPECTED = (
    Rule(name="debug", partitions={"debug"}, addrs=0, max_addrs=0),
    Rule(name="capability", partitions={"gpu", "large"}, min_nodes=1024, addrs=15, max_addrs=64),
    Rule(
        name="friends",
        qos={"high"},
        accounts={"physics"},
        users={"alice", "1234"},
        addrs=8,
        max_addrs=8,
    ),
)
SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + CLEAN,
    "lower case": CLEAN.lower(),
    "upper case": CLEAN.replace("Addrs", "ADDRS").replace("gpu", "GPU").replace("high", "High"),
    "columns": CLEAN.replace(" ", " \t  ").replace("\n", " \n\n  "),
    "blanks round =": CLEAN.replace("=", " = "),
    "blank after a comma": CLEAN.replace(",", ", "),
    "blanks round a comma": CLEAN.replace(",", " , ").replace("=", " = "),
    "no-break spaces": CLEAN.replace(",", ", ").replace(" ", "\xa0"),
    "quoted list": CLEAN.replace("gpu,large", '" gpu, large"').replace("=15", '="15"'),
    "quoted names": CLEAN.replace("gpu,large", '"gpu", "large"').replace("=friends", '="friends"'),
    "spare commas": CLEAN.replace("gpu,large", "gpu,,large,gpu,"),
    "commas between pairs": CLEAN.replace(" ", ", "),
    "continued": CLEAN.replace(" ", " \\\r\n    "),
    "continued list": CLEAN.replace(",", ",\\\n    "),
    "comments": "# RuleName=old Addrs=1\n" + CLEAN.replace("\n", " # why\n"),
    "another order": CLEAN.replace("Partition=debug Addrs=0", "Addrs=0 Partition=debug"),
    "after a key": "pool_size=9 " + CLEAN,
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "slingshot.conf"


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_rules_read_the_same_however_they_were_typed(file, text):
    file.write_bytes(text.encode())
    assert load_config(file).rules == EXPECTED


@pytest.mark.parametrize(
    ("line", "key", "remedy"),
    [
        ("RuleName=a Partitions=gpu Addrs=1", "Partitions", "did you mean Partition?"),
        ("RuleName=a Colour=red Addrs=1", "Colour", "use RuleName, Partition"),
        ("RuleName=a MaxNodes=4 Addrs=1", "MaxNodes", "use RuleName, Partition"),
        ("RuleName=a hwcoll_addrs_per_job=1", "hwcoll_addrs_per_job", "quota is Addrs"),
        ("RuleName=a Partition=gpu", "Addrs", "add Addrs=N"),
        ("RuleName=a Partition= Addrs=1", "Partition", "give it one"),
        ("RuleName=a Addrs=1 Partition=", "Partition", "give it one"),
        ('RuleName=a Partition="" Addrs=1', "Partition", "name at least one"),
        ("RuleName= Addrs=1", "RuleName", "give it one"),
        ('RuleName="a b" Addrs=1', "RuleName", "letters, digits"),
        ("RuleName=DEBUG Addrs=1", "RuleName", "slingshot.conf:1; rename"),
        ("RuleName=a Partition=gpu large Addrs=1", "Partition", "commas only within a list"),
        ('RuleName=a Partition="gpu large" Addrs=1', "Partition", "commas between"),
        ("RuleName=a Partition=gpu;large Addrs=1", "Partition", "commas between"),
        ("RuleName=a Partition=gpu* Addrs=1", "Partition", "in full"),
        ('RuleName=a Partition="gpu Addrs=1', "Partition", "close the quotes"),
        ("RuleName=a Partition='gpu' Addrs=1", "Partition", "double quotes"),
        ("RuleName=a Partition=\u201cgpu\u201d Addrs=1", "Partition", "double quotes"),
        ("RuleName=a Partition=gpu\u200b Addrs=1", "Partition", "invisible"),
        ("RuleName=a Partition=gpu,Addrs=1", "Partition", "blanks between the pairs"),
        ("RuleName=a Partition=gpu\\\nAddrs=1", "Partition", "blanks between the pairs"),
        ("RuleName=a Partition=a Partition=b Addrs=1", "Partition", "give it once"),
        ("RuleName=a Addrs=1 RuleName=b Addrs=2", "RuleName", "line of its own"),
        ("RuleName=a Addrs=-1", "Addrs", "whole number"),
        ("RuleName=a Addrs=1 MinNodes=1,024", "MinNodes", "whole number"),
        ("RuleName=a Addrs=1 MinNodes=1k", "MinNodes", "whole number"),
        ("RuleName=a Addrs=8 MaxAddrs=4", "MaxAddrs", "raise it"),
        ("RuleName=a Addrs=0 MaxAddrs=4", "MaxAddrs", "raise Addrs"),
        ("Partition=gpu RuleName=a Addrs=1", "Partition", "begin the line with RuleName="),
        ("  MaxAddrs=64", "MaxAddrs", "with \\"),
        ("Rule=a Addrs=1", "rule", "did you mean rulename?"),
        ("hwcoll_addrs_per_job=4 hwcoll_max_addrs_per_job=2", "hwcoll_max_addrs_per_job", "1 to 2"),
    ],
)
def test_mistake_is_named_with_file_line_key_and_remedy(file, line, key, remedy):
    file.write_text(f"{CLEAN}\n{line}\n")
    with pytest.raises(ConfigError) as caught:
        load_config(file)
    assert str(caught.value).startswith(f"{file}:5: {key}: ")
    assert remedy in str(caught.value)


def test_rules_alone_may_give_all_the_addresses(file):
    file.write_text(f"fm_url=https://fm hwcoll_num_nodes=2\n{CLEAN}")
    assert load_config(file).hwcoll_addrs_per_job == 0
    file.write_text("fm_url=https://fm hwcoll_num_nodes=2\nRuleName=none Addrs=0")
    with pytest.raises(ConfigError, match="no addresses"):
        load_config(file)


def test_too_many_rules_are_refused(file):
    file.write_text("".join(f"RuleName=r{n} Addrs=1\n" for n in range(MAX_RULES + 1)))
    with pytest.raises(ConfigError, match=f":{MAX_RULES + 1}: RuleName: there are more than"):
        load_config(file)
