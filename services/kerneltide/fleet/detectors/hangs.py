"""Reports a job that makes no step and no other progress.

Assumptions: the ranks of a distributed job wait for each other, so the job hangs only if none of
them makes progress. While rank 0 saves or evaluates, the others may well be still. A process that
is in no such job is judged by itself.

Method: a process is *still* once its own pulses have shown no progress for its time-out. A job
hangs when each of its ranks is still or gone. Silence is no evidence, so a rank that is unheard
counts against the job only if the others' steps stopped when its pulses did. Otherwise the finding
stays a notice. Judging goes through all processes, and so happens once for each round of pulses.
"""

from collections import defaultdict
from collections.abc import Sequence

from kerneltide.events.causes import Cause
from kerneltide.events.pulse import Pulse
from kerneltide.fleet.detectors import waits
from kerneltide.fleet.detectors.crashes import CRASH
from kerneltide.fleet.detectors.failure_words import own_frame, rounded_time
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.processes import place_of
from kerneltide.fleet.stored import Hang, Impact, Key, Pause, Process

#: A process is still after this many usual steps, and `hang_seconds` at least.
_STEPS = 10
#: Until it has made this many steps, a process is starting up.
_STARTED_STEPS = 5
#: Where signs of progress are sparse, as in an evaluation that mostly waits, the time-out is this
#: many times the longest gap between them.
_GAPS = 3
#: A rank's silence stopped the job if it began within this many pulses of the last step.
_TOGETHER = 3
#: After an outage, the time that nodes get to reconnect and to deliver their backlog.
_BACKLOG_MS = 60_000
#: A job that has come back by itself this often from one line is taken to pause there.
_HABIT, _MAX_PAUSES = 2, 16
_MAX_CAUSES = 8
#: A little under the time between two pulses.
_JUDGE_MS = 4_000


class HangDetector(Detector):
    kind = "hang"

    def on_pulse(self, pulse: Pulse, until_ms: int) -> None:
        hangs, processes = self.state.hangs, self.state.processes
        own = [process for _, process in processes.of(pulse)]
        if not own or not (hangs.open or any(map(self._is_still, own))):
            return
        hangs.unjudged += len(own)
        is_due = self.context.now_ms >= hangs.judged_ms + _JUDGE_MS
        is_over = own[0].ended and all(p.ended for p in processes.by_run.values())
        # A recording that is published again comes all at once, so pulses are counted too.
        if is_due or is_over or hangs.unjudged >= len(processes.by_run):
            self._judge(until_ms)

    def on_time(self, final: bool) -> None:
        for world_size in list(self.state.hangs.open):
            if self.context.incidents.open[_key(world_size)].until_ms < self.context.now_ms:
                self._resolve(world_size)

    def _is_still(self, process: Process) -> bool:
        least_ns = round(self.context.config.hang_seconds * 1e9)
        gaps_ns = _GAPS * min(process.gap_ns, least_ns)
        timeout_ns = max(least_ns, _STEPS * process.usual_step_ns, gaps_ns)
        return process.quiet_ns >= timeout_ns and not (process.ended or process.paused)

    def _judge(self, until_ms: int) -> None:
        hangs, processes, now_ms = self.state.hangs, self.state.processes, self.context.now_ms
        hangs.unjudged, hangs.judged_ms = 0, now_ms
        jobs: dict[int, list[Process]] = defaultdict(list, {size: [] for size in hangs.open})
        for process in processes.by_run.values():
            jobs[max(process.world_size, 1)].append(process)
        settled = now_ms >= processes.resumed_ms + _BACKLOG_MS
        for world_size, members in sorted(jobs.items()):
            if settled or all(p.ended or p.heard_ms >= processes.resumed_ms for p in members):
                self._judge_job(world_size, members, until_ms)

    def _judge_job(self, world_size: int, members: list[Process], until_ms: int) -> None:
        heard_ms = self.context.now_ms - self.state.processes.patience_ms
        heard = [p for p in members if not p.ended and p.heard_ms >= heard_ms]
        still = [p for p in heard if self._is_still(p)]
        stuck = [p for p in still if should_step(p)]
        hang = self.state.hangs.open.get(world_size)
        if not stuck:
            self._recover(world_size, heard)
        elif hang and any(p.ended and p.heard_ms > max(hang.opened_ms, heard_ms) for p in members):
            # It is being torn down, and the ranks that go first are not the ones at fault.
            return
        elif world_size == 1:
            self._report(world_size, stuck, [], until_ms, sure=True)
        elif {p.rank for p in heard} == {p.rank for p in still}:
            ranks = {p.rank for p in still}
            latest = {p.rank: p for p in members if p.rank not in ranks}
            gone = list(latest.values())
            unseen = world_size - len(ranks) - len(gone)
            # With some ranks away, the rest hang only if they wait for them. They may be finishing.
            if not (gone or unseen) or any(map(waits.is_waiting, still)):
                step_ms, pulse_ms = max(p.step_ms for p in still), self.state.processes.pulse_ms
                unheard = [p for p in gone if not p.ended]
                sure = unseen <= 0 and all(_stopped_the_job(p, step_ms, pulse_ms) for p in unheard)
                self._report(world_size, still, gone, until_ms, sure=sure, unseen=unseen)

    def _report(
        self,
        world_size: int,
        still: Sequence[Process],
        gone: Sequence[Process],
        until_ms: int,
        *,
        sure: bool,
        unseen: int = 0,
    ) -> None:
        context, hangs, key = self.context, self.state.hangs, _key(world_size)
        standstill = waits.explain(still, gone, unseen > 0)
        stepped = (p for p in still if should_step(p))
        last = min(stepped, key=lambda process: process.since_step_ns)
        places = sorted(map(place_of, standstill.late)) or [Place(-1, last.host)]
        finding = Finding(
            workload=context.workload,
            kind=self.kind,
            name="hang",
            onset_ns=last.end_ns - last.since_step_ns,
            fired_ns=last.end_ns,
            first_window=0,
            first_places=tuple(places),
            peer_count=world_size,
        )
        if not context.incidents.start(key, finding):
            return
        shown = [wait for wait in standstill.waits if wait.late] or standstill.waits
        causes = [Cause("hang", waits.name_of(wait), stack=wait.stack) for wait in shown]
        opened_ms = hangs.open[world_size].opened_ms if world_size in hangs.open else context.now_ms
        hang = Hang(own_frame(shown[0].stack), last.since_step_ns, opened_ms)
        hangs.open[world_size] = hang
        text = f"{context.workload} has made no step for {rounded_time(hang.length_ns)}."
        text += f" {standstill.text}"
        if unseen > 0:
            text += f" {unseen:,} of its {world_size:,} ranks send no pulses, and may be working."
        habit = hangs.pauses.get(hang.frame)
        if habit and habit.count >= _HABIT and hang.length_ns < 2 * habit.longest_ns:
            sure, text = False, f"{text} It has paused there before, and came back."
        if (crash := context.incidents.open.get(CRASH)) and crash.sure and gone:
            # The crash has woken someone already.
            sure = False
        context.incidents.describe(
            key, text=text, causes=causes[:_MAX_CAUSES], waits=standstill.waits
        )
        context.incidents.report_all(key, places, Impact(1.0, 1.0, 0, until_ms), sure=sure)

    def _recover(self, world_size: int, heard: Sequence[Process]) -> None:
        hangs = self.state.hangs
        if not (hang := hangs.open.get(world_size)):
            return
        if hang.frame and any(p.first_ms < hang.opened_ms for p in heard):
            before = hangs.pauses.pop(hang.frame, Pause(0, 0))
            hangs.pauses = dict(list(hangs.pauses.items())[1 - _MAX_PAUSES :])
            hangs.pauses[hang.frame] = Pause(
                before.count + 1, max(before.longest_ns, hang.length_ns)
            )
        self._resolve(world_size)

    def _resolve(self, world_size: int) -> None:
        del self.state.hangs.open[world_size]
        self.context.incidents.resolve(_key(world_size), self.context.now_ms)


def _key(world_size: int) -> Key:
    return "hang", str(world_size)


def should_step(process: Process) -> bool:
    """False during start-up, and for a server or a notebook that has nothing to do."""
    if process.steps < _STARTED_STEPS:
        return False
    if process.silent:
        return True
    if process.serving:
        return any("torch/nn/modules/module.py" in frame for frame in process.stack)
    in_notebook = any("ipykernel/" in frame for frame in process.stack)
    return not in_notebook or any("run_code (" in frame for frame in process.stack)


def _stopped_the_job(unheard: Process, step_ms: int, pulse_ms: int) -> bool:
    """`step_ms` is when the others last told of a step."""
    was_stepping = unheard.since_step_ns <= 2 * unheard.usual_step_ns + pulse_ms * 10**6
    return was_stepping and step_ms <= unheard.heard_ms + _TOGETHER * pulse_ms
