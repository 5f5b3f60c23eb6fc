"""The native slot table behaves like a dict of copies."""

from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from slingshot.native.slots import Slot, SlotTable

TOP = 2**32 - 1
# The table hashes by multiplying, so these share the first bucket however large it grows.
COLLIDING = [n * pow(2654435769, -1, 2**32) % 2**32 for n in range(40)]

NUMBERS = st.sampled_from([0, 1, 2**31, TOP]) | st.integers(0, TOP)
JOBS = st.sampled_from(COLLIDING) | st.sampled_from([0, 1, 2, 2**31, TOP]) | NUMBERS
# Printable ASCII only: other text in the fabric manager's replies never reaches the table.
TEXT = st.text(st.characters(min_codepoint=0x20, max_codepoint=0x7E), max_size=8)
TOKENS = TEXT | TEXT.map(lambda text: text.ljust(4096, "x"))
SLOTS = st.builds(Slot, JOBS, *[NUMBERS] * 4, st.floats(0, 1e12), TOKENS)


class TableAndDict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.table = SlotTable()
        self.expected = {}

    @rule(slot=SLOTS)
    def put(self, slot):
        self.table.put(slot)
        self.expected[slot.job] = slot

    @rule(slot=SLOTS, stride=st.sampled_from([1, 2**16, COLLIDING[1]]), count=st.integers(1, 70))
    def put_many(self, slot, stride, count):
        for n in range(count):
            self.put(replace(slot, job=(slot.job + n * stride) % 2**32, run=n))

    @rule(job=JOBS)
    def get(self, job):
        assert self.table.get(job) == self.expected.get(job)

    @rule(job=JOBS)
    def drop(self, job):
        self.table.drop(job)
        self.expected.pop(job, None)
        assert self.table.get(job) is None

    @rule(first=st.integers(0, 3), stride=st.integers(1, 5))
    def drop_many(self, first, stride):
        for job in list(self.expected)[first::stride]:
            self.drop(job)

    @invariant()
    def they_agree(self):
        assert len(self.table) == len(self.expected)
        assert sorted(self.table.jobs()) == sorted(self.expected)
        assert {job: self.table.get(job) for job in self.expected} == self.expected


TestSlotTableAgreesWithADict = TableAndDict.TestCase
TestSlotTableAgreesWithADict.settings = settings(
    max_examples=60,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def test_a_slot_that_was_read_outlives_its_entry():
    table, slot = SlotTable(), Slot(7, 1, 1000, 1, 4, 45.0, "t" * 4096)
    table.put(slot)
    copy = table.get(7)
    table.put(replace(slot, token="u" * 4096))
    table.drop(7)
    assert copy == slot


def test_every_slot_survives_growth_to_100_000_jobs():
    table = SlotTable()
    slots = [Slot(job, 0, job, 0, 4, 1.0, f"token-{job}") for job in range(100_000)]
    for slot in slots:
        table.put(slot)
    assert [table.get(slot.job) for slot in slots] == slots
    assert len(table) == len(slots)
