"""Decides what `explain` leads with: the cause, and what the user can do about it."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import NamedTuple

from slingshot.admin.explain.evidence import Step
from slingshot.core.deletion import Why
from slingshot.errors import CAUSES, ELSEWHERE, LIMITS, Code, Limit
from slingshot.events import Deleter
from slingshot.history.rows import NOT_A_JOB, Failure, Run
from slingshot.model import LICENCE, Mode
from slingshot.protocol.health import WaitingStep, awaited
from slingshot.protocol.wire import ReplyStatus
from slingshot.slurm import reservation
from slingshot.slurm.job_view import SlurmView
from slingshot.text import counted, duration, printable


class Kind(StrEnum):
    """The cause codes of `explain --json`, besides the Code of each refusal."""

    GRANTED = auto()
    WAITED = auto()
    PARTLY_GRANTED = auto()
    WAITING = auto()
    PENDING_LICENCE = auto()
    PENDING = auto()
    NEVER_STARTED = auto()
    OPTED_OUT = auto()
    DEFAULT_OFF = auto()
    TOO_SMALL = auto()
    STEPS_TOO_SMALL = auto()
    NO_STEP = auto()
    UNKNOWN = auto()
    NOT_FOUND = auto()


@dataclass
class Cause:
    """The fields are keys of `explain --json`."""

    code: str  # a Kind or a Code
    text: str
    advice: str
    failed: bool | None = None  # whether a refusal made a `require` step fail


class Case(NamedTuple):
    """The evidence on the job's latest run."""

    view: SlurmView
    run: Run | None
    steps: list[Step]
    waiting: list[WaitingStep]
    threshold: int
    default: Mode
    is_denied: bool  # today's rules give such a job nothing
    cap: int | None  # the most that --hwcoll-addrs could give it today
    daemons: int
    is_complete: bool  # the histories cover all of its time


HOW_TO_ASK = "Give --hwcoll=auto or --hwcoll=require to sbatch, salloc or srun."
_LATER = "Try again later, or let steps wait: --hwcoll=require, with a long --hwcoll-wait."
_TELL = "Tell your administrator: no option of the job changes this."
_OUTPUT = "Look for lines with `slingshot:` in the job's output"
_FOR_LICENCE = "Give --hwcoll=require, and any --hwcoll-addrs, to sbatch or salloc, for a licence."
_ADVICE: dict[str | None, str] = {
    Limit.UNLICENSED: _FOR_LICENCE,
    Code.LICENSED_ONLY: _FOR_LICENCE,
    Code.NO_QUOTA: "Use another partition, QOS or account, or ask your administrator for a quota.",
    Code.ABOVE_QUOTA: "Ask for fewer with --hwcoll-addrs, and do so when you submit the job.",
    Code.IMPOSSIBLE: "Ask for fewer with --hwcoll-addrs, or tell your administrator.",
    **dict.fromkeys([Code.POOL_FULL, Code.PAUSED, Code.BUSY, Code.QUEUED], _LATER),
    **dict.fromkeys(
        [Code.FM_ERROR, Code.SLURM_ERROR, Code.TOO_SLOW],
        "Try again, and tell your administrator if it lasts.",
    ),
    **dict.fromkeys(NOT_A_JOB, "Start the step inside a running job of your own, on this cluster."),
}
_HOLDERS = {
    reservation.PAUSE: "an administrator's pause",
    reservation.OUTAGE: "an outage of the fabric manager",
}


def cause_of(case: Case) -> Cause:
    if case.view.is_pending:
        return _pending(case.view)
    if case.waiting:
        step = case.waiting[0]
        return Cause(
            Kind.WAITING,
            f"A step is waiting for {awaited(step.code)}, for {duration(step.seconds)} so far.",
            f"Wait: it starts once it is served, or fails in {duration(step.seconds_left)}.",
        )
    return _answered(case) or _never_served(case)


def _pending(view: SlurmView) -> Cause:
    needed = counted(view.listed.licences, f"{LICENCE} licence")
    holder = _HOLDERS.get(view.reservation)
    held = f" They are reserved for {holder} ({view.reservation})." if holder else ""
    if view.listed.licensed and view.reason == "Licenses":
        others = ", and others that may be the ones it lacks" * view.needs_other_licences
        until = "that is over" if holder else "enough are free"
        return Cause(
            Kind.PENDING_LICENCE,
            f"It is pending for licences: it needs {needed}{others}.{held}",
            f"Wait until {until}. Submitted with --hwcoll=auto and no -L {LICENCE}, "
            "a job needs none, but may run without collectives.",
        )
    text = f"It is pending, and Slurm's reason is not about collectives: {view.reason}."
    if view.reason in ("", "None"):
        text = "It is pending, and Slurm has given no reason yet."
    elif view.listed.licensed:  # Slurm names only the first obstacle
        text = f"It is pending, and Slurm's reason is {view.reason}."
    return Cause(
        Kind.PENDING,
        text + f" It also needs {needed}.{held}" * view.listed.licensed,
        "`man squeue` explains Slurm's reasons. Steps ask for collectives once the job runs.",
    )


def _answered(case: Case) -> Cause | None:
    """None unless a daemon has granted or refused a step."""
    run, refusal = case.run, _refusal(case)
    if not (any(step.granted for step in case.steps) or (run and run.was_granted)):
        return refusal
    if refusal and refusal.code not in NOT_A_JOB:
        return replace(
            refusal,
            code=Kind.PARTLY_GRANTED,
            text=f"Only some steps got hardware collectives. {refusal.text}",
        )
    waits = [one.waited_seconds or 0 for step in case.steps for one in step.attempts]
    wait = max([*waits, run.longest_wait if run else 0])
    cause = Cause(Kind.GRANTED, "It got hardware collectives.", "Nothing needs to change.")
    if run and not (run.granted or any(step.granted for step in case.steps)):
        cause.text = "Addresses were reserved for it, but the history has no step that got them."
        cause.code, cause.advice = Kind.UNKNOWN, f"{_OUTPUT}: a step that got none says why."
    elif wait:
        cause.code = Kind.WAITED
        cause.text = f"It got hardware collectives, after a step waited {duration(max(wait, 1))}."
        cause.advice = "--hwcoll-wait limits the wait. With --hwcoll=auto a step runs without."
    if cause.code != Kind.UNKNOWN and not case.is_complete:
        cause.text += " The history may lack other steps of it."
        cause.advice = f"{_OUTPUT}: a step that got none says why."
    if run and run.deleted_by == Deleter.RELEASE and run.deleted_code == Why.LIVE:
        cause.text += " An administrator took them from its running steps, with `release --force`."
        cause.advice = "A step that starts afterwards gets new ones. Ask your administrator why."
    elif run and run.reached_quota:
        cause.text += f" It reached its quota of {run.quota}, so it may have needed more."
        cause.advice = more_addresses(run, case.cap)
    return cause


def more_addresses(run: Run, cap: int | None) -> str:
    if cap is None:
        return "Submit it with a larger --hwcoll-addrs, if the site allows that."
    if cap > (run.quota or 0):
        return f"Submit it with a larger --hwcoll-addrs, up to {cap}."
    return "The site allows such a job no more, so ask your administrator for a larger quota."


def _refusal(case: Case) -> Cause | None:
    """The latest refusal that no other daemon made good."""
    run, answers = case.run, (ReplyStatus.GRANTED, ReplyStatus.SKIPPED)
    refusals = [(s, a.outcome) for s in case.steps for a in s.attempts if a.outcome not in answers]
    final = [(step, code) for step, code in refusals if not step.granted]
    final = [(step, code) for step, code in final if code not in NOT_A_JOB] or final
    failures = [code for step, code in final if step.mode == Mode.REQUIRE]
    failed: bool | None = bool(failures or (run and run.has_failed))
    doubt = ""
    if final:
        code = failures[-1] if failures else final[-1][1]
        is_certain = case.is_complete or (run and run.failure == Failure.CERTAIN)
        if case.daemons > 1 and code in ELSEWHERE and not is_certain:
            failed, doubt = None, " Another daemon may have served it."
    elif run and run.last_refusal and sum(run.refusal_counts.values()) > len(refusals):
        # The history keeps only the latest steps, and counts the others.
        code, failed = run.last_refusal, run.has_failed if run.failure is not None else None
        if run.granted and not failed:
            failed = None if run.failure or case.daemons > 1 else failed
            doubt = " Another daemon may have served it." * (case.daemons > 1)
    else:
        return None
    limit = run.last_limit if run and code == run.last_refusal == Code.POOL_FULL else None
    why = LIMITS.get(limit) or CAUSES.get(code) or f"the daemon said {printable(code, 40)}"
    fate = {
        True: "failed under --hwcoll=require",
        False: "ran without collectives",
        None: "was refused",
    }
    advice = _ADVICE.get(limit) or _ADVICE.get(code, _TELL)
    return Cause(code, f"A step {fate[failed]}, because {why}.{doubt}", advice, failed)


def _never_served(case: Case) -> Cause:
    view, run, threshold = case.view, case.run, case.threshold
    if not (view.owner is not None or run or case.steps):
        return _not_found(case)
    if view.never_started:
        text = "It ended while it was pending, so no step could ask for collectives."
        advice = "Submit it again. While it is pending, this command says what it waits for."
        return Cause(Kind.NEVER_STARTED, text, advice)
    if run.quota == 0 if run else case.is_denied:
        why = CAUSES[Code.NO_QUOTA]
        return Cause(Code.NO_QUOTA, f"It gets no collectives: {why}.", _ADVICE[Code.NO_QUOTA])
    larger = f"Run steps on at least {counted(threshold, 'node')}."
    if 0 < view.nodes < threshold:
        text = f"It is too small for collectives: it has {counted(view.nodes, 'node')}."
        return Cause(Kind.TOO_SMALL, text, larger)

    largest = view.largest_steps
    skipped = max(case.steps, key=lambda step: step.nodes, default=None)
    if skipped and skipped.nodes >= max(largest.values(), default=0):
        reason = printable(skipped.attempts[-1].reason or "")
        return Cause(Kind.STEPS_TOO_SMALL, f"Its steps were skipped: {reason}.", larger)
    large = {mode or view.mode for mode, nodes in largest.items() if nodes >= threshold}
    if large == {Mode.OFF} or (not large and view.mode == Mode.OFF):
        where = "it was submitted" if view.mode == Mode.OFF else "its large steps were started"
        return Cause(
            Kind.OPTED_OUT, f"It seems to have opted out: {where} with --hwcoll=off.", HOW_TO_ASK
        )
    modes = {view.mode, *view.script_modes, *largest}
    has_asked = skipped or view.listed.licensed or modes & {Mode.AUTO, Mode.REQUIRE}
    if 0 < view.stock_threshold <= view.nodes and not skipped:
        text = "Slurm's own plugin is in charge of large jobs here, and leaves no history."
        return Cause(
            Code.STOCK_PLUGIN, text, "Look for FI_CXI_COLL_JOB_ID in a task's environment."
        )
    if (case.default is Mode.OFF or view.trial) and not has_asked:
        text = "Collectives are off here unless a job asks, and nothing shows that it did."
        return Cause(Kind.DEFAULT_OFF, text, HOW_TO_ASK)
    if largest and not large:
        which = "Its steps" if view.shows_ended_steps else "The steps that are known"
        text = f"{which} are too small: the largest has {counted(max(largest.values()), 'node')}."
        return Cause(Kind.STEPS_TOO_SMALL, text, larger)
    if view.shows_ended_steps and not largest:
        yet = " yet" * view.listed.holds_nodes
        advice = "Start the program with srun, or with `slingshot-admin run` for another launcher."
        return Cause(Kind.NO_STEP, f"Slurm shows no step of srun's in it{yet}.", advice)
    if view.script_modes == [Mode.OFF] and not view.shows_ended_steps:
        text = "It may have opted out: a command in its script has --hwcoll=off."
        return Cause(Kind.OPTED_OUT, text, HOW_TO_ASK)
    return _unknown(case, bool(large))


def _unknown(case: Case, has_large_step: bool) -> Cause:
    if not case.is_complete:
        text = "the history may lack its steps, so they may even have been served"
        advice = ": a step that was refused says why."
    elif has_large_step:
        text = "a step was large enough for collectives, but no daemon heard from it"
        advice = ", as when no daemon could be reached, and for --hwcoll=off."
    else:
        text = "no daemon heard from it, and Slurm does not show which steps it has run"
        size = counted(case.threshold, "node")
        advice = f". If there are none, it opted out or has run no srun of {size} or more."
    return Cause(Kind.UNKNOWN, f"The cause is not known: {text}.", _OUTPUT + advice)


def _not_found(case: Case) -> Cause:
    if case.is_complete and not case.view.error:
        return Cause(
            Kind.NOT_FOUND,
            "Neither Slurm nor the history shows you such a job.",
            "Check the id. An ended job leaves no trace if no step asked, or if it is too old.",
        )
    return Cause(
        Kind.UNKNOWN,
        "Nothing is known of it, but it may have run while nothing was recorded or answering.",
        f"{_OUTPUT}: a step that was refused says why.",
    )
