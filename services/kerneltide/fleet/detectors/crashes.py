"""Reports a job that ended badly, and the rank that failed first.

Assumptions: one failure takes the other ranks with it. The launcher terminates them, or their
next collective breaks. Their ends arrive in any order, within seconds.

Method: all ends of a workload join one finding. Its cause is the earliest end, by the nodes'
clocks, that is not a broken collective. While other ranks' ends may still come, the alert is
held back for a moment and the cause may change. After that it keeps its identity.
"""

from kerneltide.base.wording import counted
from kerneltide.events.causes import Cause
from kerneltide.events.pulse import Ending, Pulse, RankPulse
from kerneltide.fleet.detectors.endings import Fate, fate_of, title_of, what_happened
from kerneltide.fleet.detectors.failure_words import sentence, who
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.stored import Crash, Failure, Impact, Key, Process

CRASH: Key = ("crash", "")
#: A crash resolves after this long, if the job is not back sooner.
LASTS_MS = 3_600_000
#: Whoever starts a job is still watching it for so long.
_YOUNG_NS = 60 * 10**9
#: Two pulses, in which the other nodes can say how their ranks ended.
_HOLD_MS = 10_000
#: A process that is killed cannot say when. Its shipper notices up to this much later.
_NOTICED_NS = 2 * 10**9
#: A process that vanishes with this share of its memory in use has most likely run out.
_FULL = 0.95
#: A new process without steps counts as back after this long.
_BACK_NS = 300 * 10**9
#: Ranks that end within this time of each other are named together, up to so many.
_TIED_NS, _MAX_TIED = 50 * 10**6, 16


class CrashDetector(Detector):
    kind = "crash"

    def on_pulse(self, pulse: Pulse, until_ms: int) -> None:
        changed = False
        for own, process in self.state.processes.of(pulse):
            if own.ending and own.ending.how != "clean":
                self._add(_failure(own, own.ending, process), process)
                changed = True
            elif self.state.crash and _is_back(self.state.crash, process):
                self.context.incidents.resolve(CRASH, self.context.now_ms)
                self.state.crash, changed = None, False
        if changed and self.state.crash:
            self._report(self.state.crash)

    def on_time(self, final: bool) -> None:
        held = self.context.incidents.open.get(CRASH)
        if held and held.until_ms < self.context.now_ms:
            self.context.incidents.resolve(CRASH, held.until_ms + 1)

    def _add(self, failure: Failure, process: Process) -> None:
        now_ms, crash = self.context.now_ms, self.state.crash
        self.on_time(final=False)
        if crash and CRASH not in self.context.incidents.open and now_ms > crash.opened_ms:
            crash = None
        if crash and (_is_later_run(crash, process) or _is_apart(crash, failure, process)):
            if is_critical(crash):
                # It has not been back, so this is the same incident.
                crash.repeats += crash.repeat_ms < now_ms - _HOLD_MS
                crash.repeat_ms = now_ms
                return
            self.context.incidents.resolve(CRASH, now_ms)
            crash = None
        if crash is None:
            hang = self.context.incidents.open.get(("hang", str(process.world_size)))
            awaited = tuple(place.rank for place, _ in hang.members) if hang else ()
            crash = self.state.crash = Crash(
                [], now_ms, max(process.world_size, 1), [0] * len(Fate), awaited
            )
        crash.fates[fate_of(failure.ending)] += 1
        ordered = sorted([*crash.firsts, failure], key=_order)
        crash.firsts = [each for each in ordered if _ties(ordered[0], each)][:_MAX_TIED]

    def _report(self, crash: Crash) -> None:
        context, incidents = self.context, self.context.incidents
        first, places = crash.firsts[0], _blamed(crash)
        held = incidents.open.get(CRASH)
        if held and context.now_ms < held.hold_ms:
            incidents.discard(CRASH)
        finding = Finding(
            workload=context.workload,
            kind=self.kind,
            name=first.ending.name or "unknown cause",
            onset_ns=first.ending.time_ns,
            fired_ns=first.ending.time_ns,
            first_window=0,
            first_places=tuple(places),
            peer_count=crash.world_size,
        )
        if not incidents.start(CRASH, finding):
            return
        is_complete = sum(crash.fates) >= crash.world_size
        incidents.open[CRASH].hold_ms = 0 if is_complete else crash.opened_ms + _HOLD_MS
        cause = Cause("crash", title_of(first.ending), stack=first.ending.stack)
        incidents.describe(CRASH, text=_text(context.workload, crash), causes=[cause])
        impact = Impact(1.0, 1.0, 0, max(crash.opened_ms, crash.repeat_ms) + LASTS_MS)
        incidents.report_all(CRASH, places, impact, sure=is_critical(crash))


def is_critical(crash: Crash) -> bool:
    return has_failed(crash) and not crash.firsts[0].young


def has_failed(crash: Crash) -> bool:
    """False where the job was cancelled, or may have been."""
    first = crash.firsts[0]
    if (fate := fate_of(first.ending)) != Fate.UNEXPLAINED:
        return fate != Fate.CANCELLED
    # Cancelling ends all ranks alike. Here one went, and others raised errors over it.
    lone = len(crash.firsts) <= crash.fates[Fate.BROKEN_COLLECTIVE]
    lone &= len({each.host for each in crash.firsts}) == 1 and not crash.fates[Fate.CANCELLED]
    return first.memory_full or lone or bool(crash.fates[Fate.FAILED])


def _failure(own: RankPulse, ending: Ending, process: Process) -> Failure:
    young = ending.time_ns - own.began_ns < _YOUNG_NS
    full = 0 < _FULL * own.host_limit_bytes <= own.host_bytes and not process.paused
    return Failure(process.host, process.rank, ending, young, full)


def _order(failure: Failure) -> tuple[bool, int, int, int]:
    ending, fate = failure.ending, fate_of(failure.ending)
    lead_ns = _NOTICED_NS * (ending.how == "signal" and fate == Fate.FAILED)
    return fate == Fate.BROKEN_COLLECTIVE, ending.time_ns - lead_ns, fate, failure.rank


def _ties(first: Failure, other: Failure) -> bool:
    """Ranks that vanish or are cancelled together cannot be put in order."""
    alike = first.ending.how == other.ending.how and first.ending.name == other.ending.name
    unordered = fate_of(first.ending) in (Fate.UNEXPLAINED, Fate.CANCELLED) and alike
    return other is first or (unordered and other.ending.time_ns - first.ending.time_ns < _TIED_NS)


def _blamed(crash: Crash) -> list[Place]:
    return sorted({Place(each.rank, each.host) for each in crash.firsts})


def _is_later_run(crash: Crash, process: Process) -> bool:
    """One that is first heard after the crash may be on a node whose clock is behind."""
    first = crash.firsts[0]
    elsewhere = process.host != first.host and process.first_ms > crash.opened_ms
    return process.began_ns >= first.ending.time_ns - _YOUNG_NS * (elsewhere and not first.young)


def _is_apart(crash: Crash, failure: Failure, process: Process) -> bool:
    """A process that is in no distributed job takes no other with it, unless it does so at once."""
    apart_ns = abs(failure.ending.time_ns - crash.firsts[0].ending.time_ns)
    return max(process.world_size, 1) != crash.world_size or (
        crash.world_size == 1 and apart_ns > _HOLD_MS * 10**6
    )


def _is_back(crash: Crash, process: Process) -> bool:
    age_ns = process.end_ns - process.began_ns
    works = process.steps or age_ns >= (_YOUNG_NS if process.serving else _BACK_NS)
    return bool(works) and _is_later_run(crash, process)


def _text(workload: str, crash: Crash) -> str:
    first, fate = crash.firsts[0], fate_of(crash.firsts[0].ending)
    verb = "crashed" if has_failed(crash) else "was stopped" if fate == Fate.CANCELLED else "ended"
    subject, others = who(_blamed(crash)), sum(crash.fates) - len(crash.firsts)
    if len(crash.firsts) == _MAX_TIED:
        subject, others = counted(crash.fates[fate], "rank"), sum(crash.fates) - crash.fates[fate]
    text = f"{workload} {verb}{' in its first minute' * first.young}: "
    text += f"{subject} {what_happened(first.ending)}."
    if first.memory_full and first.ending.how != "exception" and not first.ending.message:
        text += " Its host memory was nearly full, so it was probably killed for that."
    if awaited := [Place(rank, "") for rank in crash.awaited if rank >= 0 and crash.world_size > 1]:
        text += f" The job had hung, waiting for {who(awaited)}."
    elif fate == Fate.BROKEN_COLLECTIVE:
        text += " That may be because another rank had gone."
    if others:
        noun = "other rank" if crash.world_size > 1 else "other source"
        text += f" {sentence(f'{counted(others, noun)} ended with it')}"
    if crash.repeats:
        text += f" There {'has' if crash.repeats == 1 else 'have'} been "
        text += f"{counted(crash.repeats, 'more failure')} since."
    return text
