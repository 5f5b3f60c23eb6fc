"""Answers a step's requests, and publishes one event for each step, however often it has asked."""

import time
from collections.abc import Callable
from functools import partial

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM
from slingshot.core.line import Waiter
from slingshot.core.service import Service
from slingshot.daemon.exchange import MAX_ANSWER_SECONDS, Deferred, refusal_for, time_to_answer
from slingshot.errors import (
    Code,
    ProtocolError,
    Refused,
    SlingshotError,
    TryAgain,
    code_of,
    is_passing,
    limit_of,
)
from slingshot.events import RunFacts, StepAnswered
from slingshot.logs import Trouble
from slingshot.model import NEXT_STEP, Grant, StepRequest, Wait
from slingshot.protocol import wire
from slingshot.protocol.wire import Message

STEP_OPS = "grant", "ready"
_JOB_ENDED = Code.NOT_RUNNING, Code.NOT_OWNER

Outcome = Grant | SlingshotError | None  # None if the step is too small


class Steps:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._trouble = Trouble("a request")

    def answer(self, uid: int, message: Message, age: float) -> Message | Deferred:
        """Never waits."""
        service, request = self._service, _read(uid, message)
        reply = partial(self._reply, request, time.monotonic() - age)
        if request.nodes < service.threshold(request.job, request.restart_hint):
            return reply(None)
        try:
            if seconds := min(wire.number(message, "hold_ms", 0) / 1000, MAX_ANSWER_SECONDS):
                return self._hold(service.hold(request), Deadline(seconds, SYSTEM, age))
            if grant := service.grant_from_lease(request):
                return reply(grant)
            step = service.set_up(request, time_to_answer(message), age)
        except (Refused, TryAgain) as error:
            return reply(error)
        return Deferred(
            step.outcome,
            partial(service.seconds_left, step),
            lambda: reply(self._outcome(partial(service.answer, step)), step.facts),
        )

    def _hold(self, waiter: Waiter, deadline: Deadline) -> Deferred:
        def request_now() -> StepRequest:
            request, held = waiter.request, deadline.spent
            wait = request.wait or Wait()
            return request._replace(wait=wait._replace(spent=wait.spent + held))

        def give_up(why: str) -> None:
            code, detail = code_of(waiter.cause), f"{why} while it waited: {waiter.cause}"
            answered = StepAnswered(request_now(), code, detail, 0, waiter.facts)
            self._publish(answered._replace(limit=limit_of(waiter.cause)))

        def reply() -> Message:
            outcome = self._outcome(partial(self._service.end_hold, waiter))
            if isinstance(outcome, Refused) and outcome.code in _JOB_ENDED:
                give_up("the job ended")
                return refusal_for(outcome)
            return self._reply(request_now(), time.monotonic(), outcome, waiter.facts)

        def on_hang_up() -> None:
            if self._service.line.leave(waiter):
                give_up("it was interrupted")

        return Deferred(waiter.outcome, lambda: deadline.remaining, reply, on_hang_up)

    def _outcome(self, answer: Callable[[], Grant | None]) -> Outcome:
        try:
            return answer()
        except (Refused, TryAgain) as error:
            return error
        except Exception as error:
            self._trouble.report(error)
            return Refused(Code.INTERNAL, "the daemon met an error", remedy="see its log")

    def _reply(
        self, request: StepRequest, arrived: float, outcome: Outcome, facts: RunFacts | None = None
    ) -> Message:
        if request.step == NEXT_STEP and not isinstance(outcome, SlingshotError):
            return {"status": "ok" if outcome else "skipped"}
        if isinstance(outcome, SlingshotError):
            reply = _no_grant(request, outcome)
            # The client comes back, and its last request stands for the step.
            if request.step == NEXT_STEP or (request.will_ask_again and is_passing(outcome)):
                return reply
            if request.has_other_daemon and reply.get("code") == Code.PAUSED:
                return reply  # and so does the next daemon's answer
        elif outcome:
            if (run := self._service.runs.get(request.job)) and (ahead := run.ahead):
                facts, arrived, run.ahead = facts or ahead[0], arrived - ahead[1], None
            reply, facts = _granted(outcome), facts and facts._replace(limit=outcome.addrs)
        else:
            threshold = self._service.threshold(request.job, request.restart_hint)
            reply = {
                "status": "skipped",
                "reason": f"fewer than {threshold} nodes (hwcoll_num_nodes)",
            }
        code, detail = reply.get("code") or reply["status"], reply.get("name") or reply["reason"]
        answered = StepAnswered(request, code, detail, time.monotonic() - arrived, facts)
        if isinstance(outcome, SlingshotError):
            goes_elsewhere = request.has_other_daemon and reply["status"] == "unavailable"
            answered = answered._replace(limit=limit_of(outcome), is_final=not goes_elsewhere)
        self._publish(answered)
        return reply

    def _publish(self, event: StepAnswered) -> None:
        wait = event.request.wait
        self._service.events.publish(event._replace(waited=wait.spent) if wait else event)


def _read(uid: int, message: Message) -> StepRequest:
    step, wait = message.get("step", ""), None
    if (message["op"] == "ready") != (step == NEXT_STEP):
        raise ProtocolError(f'"{NEXT_STEP}" is the step of op=ready, and of nothing else')
    if "waited_ms" in message:
        spent, left = (wire.number(message, key, 0) / 1000 for key in ("waited_ms", "left_ms"))
        wait = Wait(spent, left, message.get("cause", ""), message.get("ready") == "1")
    return StepRequest(
        wire.number(message, "job"),
        step,
        uid,
        wire.number(message, "nodes"),
        wire.number(message, "restart", 0),
        message.get("mode") == "require",
        message.get("cluster", ""),
        wire.number(message, "addrs", 0),
        wait,
        message.get("progress") == "1",
        message.get("chosen") == "1" or message.get("mode") == "require",
        message.get("trial") == "1",
    )


def _granted(grant: Grant) -> Message:
    reply = {
        "status": "granted",
        "name": grant.name,
        "token": grant.token,
        "url": grant.url,
        "addrs": str(grant.addrs),
        "min_nodes": str(grant.min_nodes),
    }
    if grant.shortfall:
        reply["reason"] = grant.shortfall
    return reply | {"cacert": grant.cacert} if grant.cacert else reply


def _no_grant(request: StepRequest, error: SlingshotError) -> Message:
    if isinstance(error, Refused) and error.code == Code.NO_QUOTA and not request.require:
        return {"status": "skipped", "reason": str(error)}
    return refusal_for(error)
