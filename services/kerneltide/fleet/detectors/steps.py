"""Reports steps that take longer than their baseline, and long steps that the job did not have.

One process, the lead, gives the step times: in pulses, or where there are none in its captures.
All ranks give stacks and captures, but those are added up only while a baseline is learnt and
while steps look slow. So a healthy job's pulses cost almost nothing here.
"""

import math

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.pulse import Pulse, RankPulse
from kerneltide.events.summary import Summary
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.steps import levels, loads, stalls
from kerneltide.fleet.steps.blocks import LONG_RATIO, Cut, cut_blocks
from kerneltide.fleet.steps.reports import STALL, STEP, Reports
from kerneltide.fleet.steps.shapes import shapes_of
from kerneltide.fleet.stored_steps import Block, Lead, Load, Stall, Stalls, StepRound
from kerneltide.measure.steps import is_whole, step_time_ns

#: A lead that sends no pulse for this long gives way to any other process.
_LEAD_SILENCE_MS = 60_000
#: A slow bucket no longer counts when this many captures have come without it.
_MAX_ABSENT = 6
#: The buckets with most steps that are followed in one capture.
_MAX_BUCKETS = 8


class StepDetector(Detector):
    """Its findings are of the kinds `step` and `stall`, which share their blocks and baselines."""

    kind = "step"

    def on_pulse(self, pulse: Pulse, until_ms: int) -> None:
        steps = self.state.steps
        running = [own for own in pulse.ranks if own.steps and not own.serving]
        if not running:
            return
        run = steps.lead.run if steps.lead else ""
        first = min(running, key=lambda own: (own.source.rank, own.run != run))
        is_lead, load = self._follow(first, until_ms), loads.pulsed_load(steps)
        if load is None or load.world_size != max(first.world_size, 1):
            return
        if load.world_size > 1:
            steps.hosts.update((own.source.rank, pulse.host) for own in running)
            self._add_stacks(load, pulse.only([at for at, o in enumerate(pulse.ranks) if o.steps]))
        elif is_lead:
            steps.hosts = {first.source.rank: pulse.host}
            self._add_stacks(load, pulse.only([pulse.ranks.index(first)]))
        if is_lead and steps.lead:
            for cut in cut_blocks(steps.lead, first):
                self._on_block(steps.loads[-1], cut)

    def _follow(self, own: RankPulse, until_ms: int) -> bool:
        steps, now_ms, source = self.state.steps, self.context.now_ms, own.source
        lead = steps.lead
        if lead is None or lead.run != own.run:
            is_gone = lead and (not lead.run or lead.heard_ms < now_ms - _LEAD_SILENCE_MS)
            # A process that began after the lead was last heard of is its restart.
            is_next = lead and source.rank == lead.rank and own.began_ns >= lead.heard_ns
            if not (lead is None or is_gone or is_next or source.rank < lead.rank):
                return False
            if lead and own.began_ns >= lead.heard_ns:
                self._end_run()
            lead = Lead(source.host, source.rank, until_ms, run=own.run, compile_ns=own.compile_ns)
            steps.lead = lead
            # A capture that came before the first pulse has begun a baseline that nothing needs.
            steps.loads = [o for o in steps.loads if o.from_pulses or levels.is_ready(o)]
        lead.until_ms, lead.heard_ms, lead.not_captured = until_ms, now_ms, bool(own.not_captured)
        lead.heard_ns = lead.heard_ns if own.silent else own.end_ns
        loads.note_labels(steps, own.labels, own.start_ns)
        previous = loads.pulsed_load(steps)
        load = loads.load_for(steps, True, own.world_size, own.devices)
        load.last_ms = now_ms
        if previous and previous is not load:
            self._leave(previous)
            steps.hosts = {}
        return True

    def _add_stacks(self, load: Load, pulse: Pulse) -> None:
        if load.slow:
            # Until the agent is used to far slower steps, it takes them all for long ones.
            is_far = load.recent[-1].usual_ns > (LONG_RATIO - 1) * load.usual_ns
            load.after.sampled.add(pulse, "all" if is_far else "usual", load.after.last_rank)
        elif load.recent and levels.is_learning(load, self.context.config):
            load.before.sampled.add(pulse, "usual")
        if load.recent and pulse.stacks.slow.any():
            (load.stalls.after if load.stalls.onset else load.stalls.before).add(pulse, "slow")

    def _on_block(self, load: Load, cut: Cut) -> None:
        steps, config, held = self.state.steps, self.context.config, self.state.steps.round
        levels.push(load, cut.block, config)
        if held and not held.filed and cut.block.start_ns > held.end_ns:
            self._close_round(held)
        if load is steps.loads[-1]:
            self._judge([load], len(load.baseline))
            self._check_stalls(load, cut)

    def _check_stalls(self, load: Load, cut: Cut) -> None:
        block, held, incidents = cut.block, load.stalls, self.context.incidents
        reports = Reports(self.context, self.state.steps)
        held.clock_ns += round(block.usual_ns * block.steps)
        stall = Stall(block.start_ns, held.clock_ns, cut.lost_ns, cut.long_steps)
        if cut.lost_ns > 0 and (run := stalls.add(held, stall)) and held.onset:
            since = [each.mean_ns for each in load.recent if each.start_ns >= held.onset.time_ns]
            # Steps that have just crossed the line to being long cost nothing new.
            is_dearer = np.mean(since or [math.inf]) >= load.capped_ns * (1 + run.share / 2)
            if is_dearer and run.share >= self.context.config.stall_share and run.lasts(False):
                reports.stalls(load, run, run.lasts(True))
        if stalls.have_stopped(held):
            self._end_stalls(load)
        elif STALL in incidents.open:
            reports.follow_stalls(load)

    def _judge(self, judged: list[Load], position: int) -> None:
        """Bring the finding up to date. Of several slow buckets, it follows the first."""
        steps, config = self.state.steps, self.context.config
        for load in judged:
            if load.onset_ns and levels.has_recovered(load, config):
                levels.note_recovery(load)
            elif not load.onset_ns and (verdict := levels.judge(load, config)):
                levels.note_onset(load, verdict.level)
                load.changed = loads.changed_at(steps, load, load.onset_ns)
        slow = [load for load in steps.loads if load.onset_ns and load.absent < _MAX_ABSENT]
        if not slow:
            self.context.incidents.resolve(STEP, self.context.now_ms)
            return
        load = min(slow, key=lambda load: (load.onset_ns, load.bucket))
        if verdict := levels.judge(load, config):
            load.peak = max(load.peak, verdict.level)
        Reports(self.context, steps).slower_steps(load, verdict, position)

    def on_summary(self, summary: Summary, position: int, until_ms: int) -> None:
        steps, config, info = self.state.steps, self.context.config, summary.capture
        if not info.timed or not is_whole(summary).any():
            return
        held, source = steps.round, info.source
        if held and info.start_ns < held.start_ns and info.end_ns < held.start_ns:
            return
        if held is None or loads.is_new_round(held, info):
            if held:
                self._close_round(held)
                steps.interval_ns = max(info.start_ns - held.start_ns, steps.interval_ns * 3 // 4)
            start_ns, first = (
                self.context.credible_ns(info.start_ns),
                (info.id, source.host, source.rank),
            )
            held = steps.round = StepRound(info.round_id, start_ns, start_ns, first)
        held.end_ns = max(held.end_ns, self.context.credible_ns(info.end_ns))
        load, lead = loads.pulsed_load(steps), steps.lead
        if load is None or lead is None or lead.until_ms < self.context.now_ms:
            self._on_capture(summary, held, position, until_ms)
            return
        if (source.host, source.rank) == (lead.host, lead.rank):
            seen = shapes_of(summary)
            if not loads.check_shapes(load, seen, info.start_ns, config):
                held.new_shapes = seen
        if loads.wants_captures(load, config) and not held.filed:
            loads.offer(held, summary, [None])
        if load.onset_ns and source.rank in (lead.rank, held.rank):
            self._judge([], position)

    def _on_capture(self, summary: Summary, held: StepRound, position: int, until_ms: int) -> None:
        """Without pulses, each of the lead's captures is a block for each of its load buckets."""
        steps, config, info = self.state.steps, self.context.config, summary.capture
        whole, source = is_whole(summary), info.source
        codes, counts = np.unique(summary.steps.bucket[whole], return_counts=True)
        codes = codes[np.argsort(-counts, kind="stable")[:_MAX_BUCKETS]].tolist()
        judged = []
        if loads.takes_lead(steps.lead, source.host, source.rank, self.context.now_ms):
            if steps.loads and steps.loads[-1].world_size != max(info.world_size, 1):
                steps.hosts = {}
            if steps.lead and steps.lead.run:
                self._end_run()
            patience_ms = self.context.now_ms + 3 * steps.interval_ns // 10**6
            steps.lead = Lead(source.host, source.rank, max(until_ms, patience_ms), info.ongoing)
            loads.note_labels(steps, info.labels, info.start_ns)
            for load in steps.loads:
                load.absent += 1
            judged = [self._add_block(summary, whole & (summary.steps.bucket == c)) for c in codes]
        if judged or source.rank >= 0:
            steps.hosts[source.rank] = source.host
        wanted = [o.bucket for o in steps.loads if not o.absent and loads.wants_captures(o, config)]
        is_new = bool(wanted) and loads.offer(held, summary, list(wanted))
        if judged or (is_new and STEP in self.context.incidents.open):
            self._judge(judged, position)

    def _add_block(self, summary: Summary, rows: Array) -> Load:
        steps, config, info = self.state.steps, self.context.config, summary.capture
        lengths_ns, bucket = step_time_ns(summary.steps)[rows], summary.steps.bucket[rows][0]
        step_ns = max(float(np.median(lengths_ns)), 1.0)
        load = loads.load_for(
            steps, False, info.world_size, info.devices, summary.steps.strings[bucket]
        )
        # A bucket says how much work a step has. The window's shapes are those of all its buckets.
        seen = {} if bucket else shapes_of(summary)
        if not loads.check_shapes(load, seen, info.start_ns, config):
            load = loads.load_with_shapes(steps, load, seen, step_ns, config)
        start_ns, end_ns = max(summary.t0_ns, info.start_ns), min(summary.t1_ns, info.end_ns)
        levels.push(
            load, Block(start_ns, end_ns, len(lengths_ns), step_ns, step_ns, step_ns), config
        )
        load.last_ms = self.context.now_ms
        return load

    def _close_round(self, held: StepRound) -> None:
        steps, config = self.state.steps, self.context.config
        if held.filed:
            return
        if (load := loads.pulsed_load(steps)) and held.new_shapes:
            step_ns = load.recent[-1].usual_ns if load.recent else load.usual_ns
            if loads.load_with_shapes(steps, load, held.new_shapes, step_ns, config) is not load:
                self._leave(load)
        for load in steps.loads:
            if not load.absent:
                loads.file_round(held, load, config)
        held.filed, held.captured, held.new_shapes = True, {}, {}

    def _leave(self, load: Load) -> None:
        """The job no longer runs this load. Its baseline stays, and whether it was slow."""
        self.context.incidents.resolve(STEP, self.context.now_ms)
        self._end_stalls(load)
        load.fresh, load.absent = 0, _MAX_ABSENT

    def _end_stalls(self, load: Load) -> None:
        stalls.forget_run(load.stalls, STALL in self.context.incidents.open)
        self.context.incidents.resolve(STALL, self.context.now_ms)

    def _end_run(self) -> None:
        steps = self.state.steps
        if steps.round:
            self._close_round(steps.round)
        for load in reversed(steps.loads):
            self._leave(load)
        steps.lead, steps.hosts = None, {}

    def on_source_end(self, host: str, rank: int) -> None:
        if (lead := self.state.steps.lead) and (lead.host, lead.rank) == (host, rank):
            self._end_run()

    def on_time(self, final: bool) -> None:
        steps, now_ms = self.state.steps, self.context.now_ms
        if steps.lead and steps.lead.until_ms < now_ms:
            self._end_run()
        steps.loads = [load for load in steps.loads if load.last_ms >= self.context.expiry_ms]

    def knows(self, name: str) -> bool:
        return name in (STEP[1], STALL[1]) and bool(self.state.steps.loads)

    def accept(self, name: str) -> None:
        steps, incidents = self.state.steps, self.context.incidents
        if name in ("", STALL[1]):
            incidents.resolve(STALL, self.context.now_ms)
            for load in steps.loads:
                load.stalls = Stalls()
        if name in ("", STEP[1]):
            incidents.resolve(STEP, self.context.now_ms)
            for load in steps.loads:
                levels.relearn(load)
