"""Whether `status` and `report` read their sources themselves, or are an operator's."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from slingshot.cli import options
from slingshot.cli.output import print_warnings
from slingshot.errors import Code, Refused, SlingshotError, TryAgain
from slingshot.protocol.client import Client
from slingshot.protocol.health import Answer, ask_all


class Daemons(NamedTuple):
    client: Client
    answers: list[Answer]  # to `status`


@contextmanager
def as_operator(args: argparse.Namespace, *unreadable: type[Exception]) -> Iterator[Daemons | None]:
    """Gives the daemons if one takes the caller for an operator.

    Otherwise the block reads the files itself. Only an administrator hears of an error of the
    kinds in `unreadable`: others learn whom the command is for.
    """
    daemons = None
    with suppress(SlingshotError):
        client = options.daemons(args) if os.geteuid() else None
        if client and os.geteuid() not in client.trusted:
            daemons = Daemons(client, ask_all(client, "status"))
    documents = [answer.document for answer in daemons.answers] if daemons else []
    if any(document.get("is_operator") for document in documents):
        if args.config:
            print_warnings(["--config is not read: operators ask the daemons; see --server"])
        yield daemons
        return
    try:
        yield None
    except unreadable:
        if not daemons or any(one.get("sees_all", "sweep" in one) for one in documents):
            raise
        raise _why_not(daemons.answers) from None


def _why_not(answers: list[Answer]) -> SlingshotError:
    problem = "this is for root, SlurmUser and those in operators= of slingshot.conf"
    doubts = []
    for server, document, error in answers:
        if document.get("sees_all") is False:
            remedy = "ask to be added, or see your own jobs with `slingshot-admin explain`"
            return Refused(Code.NOT_ADMIN, problem, remedy=remedy)
        why = "waits for its user database" if "sees_all" in document else "is too old to know"
        doubts.append(error or f"the daemon at {server} {why}")
    return TryAgain(f"{problem}, and no daemon has said whether you are: {'; '.join(doubts)}")
