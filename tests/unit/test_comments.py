"""The text that admin_comment=yes leaves in a job's AdminComment."""

import pytest

from slingshot.daemon.comments import note_for, with_note
from slingshot.slurm.admin_comment import CommentedJob
from tests.support.history import Run

GRANTED = "[hwcoll: granted 4 address(es) as prod-5]"
GRANTED_AGAIN = "[hwcoll: granted 4 address(es) as prod-5-r1]"
REFUSED = "[hwcoll: refused, pool_full: no addresses are free]"


def test_a_note_has_the_outcome_and_nothing_that_would_break_out_of_it():
    assert [note_for(one, 4) for one in (Run(5).granted(), Run(5).refused())] == [GRANTED, REFUSED]
    odd = Run(5).refused(reason="a] 'b' \"c\" |d\\1\n[")
    assert note_for(odd, 0) == "[hwcoll: refused, pool_full: a) b c /d/1 (]"


@pytest.mark.parametrize(
    ("comment", "restarts", "note", "expected"),
    [
        ("", 0, GRANTED, GRANTED),
        ("site [x]\n", 0, REFUSED, f"site [x]\n {REFUSED}"),
        (f"before {REFUSED},after", 0, GRANTED, f"before {GRANTED},after"),
        (GRANTED, 0, REFUSED, GRANTED),
        (GRANTED, 1, REFUSED, REFUSED),
        (GRANTED, 1, GRANTED_AGAIN, GRANTED_AGAIN),
        (GRANTED_AGAIN, 1, REFUSED, GRANTED_AGAIN),
    ],
)
def test_only_our_own_part_changes(comment, restarts, note, expected):
    assert with_note(CommentedJob("5", 1000, restarts, False, comment), note) == expected
