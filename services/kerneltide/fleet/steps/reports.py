"""Opens, updates and resolves a workload's `step` and `stall` findings."""

import math
from dataclasses import dataclass

from kerneltide.fleet.context import Context
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.steps import levels, loads, wording
from kerneltide.fleet.steps.stalls import Run
from kerneltide.fleet.stored import Impact, Key
from kerneltide.fleet.stored_steps import Load, Steps
from kerneltide.slowdown.explanation import Explanation, StepProfile, explain

STEP: Key = ("step", "steps")
STALL: Key = ("stall", "stalls")
#: No capture can be taken if none has come in this time, in three intervals, or in 100 steps.
_CAPTURE_PATIENCE_NS = 600 * 10**9
#: A critical finding keeps its words until its ratio moves this much, or its first cause changes.
#: Each new text is a new series in Prometheus.
_REWORD_RATIO = 0.03


@dataclass
class Reports:
    context: Context
    steps: Steps

    def slower_steps(self, load: Load, verdict: levels.Verdict | None, position: int) -> None:
        """Without a verdict, an open finding keeps its ratio for a while, and none is opened."""
        held, now_ns = self.context.incidents.open.get(STEP), load.recent[-1].end_ns
        if held is None and verdict is None:
            return
        step_ns = levels.present_ns(load)
        if held and (verdict is None or step_ns <= load.usual_ns):
            step_ns = load.usual_ns * next(iter(held.members.values())).ratio
        ratio = step_ns / load.usual_ns
        after = loads.with_round(load, self.steps.round)
        found = explain(load.before, after, (load.usual_ns, step_ns))
        if held is None:
            history = [(block.start_ns, block.usual_ns / load.usual_ns) for block in load.recent]
            if not self._start(STEP, load.onset_ns, now_ns, load.changed, position, history):
                return
        text = wording.slower_steps(ratio, load.changed, load.bucket)
        sure = bool(verdict and verdict.sure and self._has_same_shapes(load, now_ns))
        # Just after steps have changed their length again, the next block brings their stacks.
        sure &= not load.from_pulses or load.after_blocks > 1
        self._report(STEP, ratio, step_ns, text, found, sure)
        self._plot(STEP, load.recent[-1].start_ns, load.recent[-1].usual_ns / load.usual_ns)

    def _has_same_shapes(self, load: Load, now_ns: int) -> bool:
        """Pulses know no batch size, so only a capture can tell, if one can be had."""
        since_ns, lead, held = max(load.onset_ns, load.after_ns), self.steps.lead, self.steps.round
        if held and held.new_shapes:
            return False
        if not load.from_pulses or not load.captures or load.confirmed_ns >= since_ns:
            return True
        patience_ns = max(_CAPTURE_PATIENCE_NS, 3 * self.steps.interval_ns, 100 * load.usual_ns)
        return bool(lead and lead.not_captured) or now_ns - since_ns > patience_ns

    def stalls(self, load: Load, run: Run, sure: bool) -> None:
        stalls, block = load.stalls, load.recent[-1]
        assert stalls.onset
        ratio, onset_ns = 1 / (1 - run.share), stalls.onset.time_ns
        # Long steps that the job always had are among the samples on both sides.
        usual_share = stalls.usual_lost_ns / max(stalls.onset.clock_ns, 1)
        usual_ns = usual_share * block.usual_ns * bool(stalls.before.stacks)
        sides = StepProfile(sampled=stalls.before), StepProfile(sampled=stalls.after)
        found = explain(*sides, (usual_ns, usual_ns + block.usual_ns * (ratio - 1)))
        if STALL not in self.context.incidents.open:
            history = [(each.start_ns, each.mean_ns / each.usual_ns) for each in load.recent]
            changed = loads.changed_at(self.steps, load, onset_ns)
            if not self._start(STALL, onset_ns, block.end_ns, changed, 0, history):
                return
        changed = self.context.incidents.open[STALL].finding.changed
        text = wording.long_steps(run, block.usual_ns, changed)
        self._report(STALL, ratio, block.usual_ns * ratio, text, found, sure)

    def follow_stalls(self, load: Load) -> None:
        """Keep an open finding alive between two stalls."""
        if STALL in self.context.incidents.open:
            self._keep_alive(STALL)
            block = load.recent[-1]
            self._plot(STALL, block.start_ns, block.mean_ns / block.usual_ns)

    def _start(
        self,
        key: Key,
        onset_ns: int,
        now_ns: int,
        changed: str,
        position: int,
        history: list[tuple[int, float]],
    ) -> bool:
        finding = Finding(
            workload=self.context.workload,
            kind=key[0],
            name=key[1],
            onset_ns=onset_ns,
            fired_ns=now_ns,
            first_window=position,
            changed=changed,
            first_places=tuple(self._places(())),
            history=history,
        )
        return self.context.incidents.start(key, finding)

    def _report(
        self, key: Key, ratio: float, step_ns: float, text: str, found: Explanation, sure: bool
    ) -> None:
        assert self.steps.lead
        incidents = self.context.incidents
        held, until_ms = incidents.open[key], self.steps.lead.until_ms
        if held.members and held.sure:
            impact = next(iter(held.members.values()))
            is_near = abs(math.log(ratio / impact.ratio)) < _REWORD_RATIO
            old, new = held.finding.causes[:1], found.causes[:1]
            is_same = [cause.name for cause in old] == [cause.name for cause in new]
            # Just after steps have changed their length again, nothing is known of the new ones.
            if is_near and (is_same or all(cause.kind == "unexplained" for cause in new)):
                self._keep_alive(key)
                return
        text = f"{text} {wording.reasons(found, len(self.steps.hosts))}"
        incidents.describe(key, text=text, causes=found.causes, stacks=found.stacks)
        impact = Impact(ratio, 1 - 1 / ratio, round(step_ns), until_ms)
        incidents.report_all(key, self._places(found.late_ranks), impact, sure=sure)
        held.finding.peer_count = len(self.steps.hosts)

    def _keep_alive(self, key: Key) -> None:
        assert self.steps.lead
        for impact in self.context.incidents.open[key].members.values():
            impact.until_ms = self.steps.lead.until_ms

    def _places(self, late: tuple[int, ...]) -> list[Place]:
        hosts = self.steps.hosts
        ranks = [rank for rank in late if rank in hosts] or sorted(hosts)
        return [Place(rank, hosts[rank]) for rank in ranks]

    def _plot(self, key: Key, time_ns: int, ratio: float) -> None:
        incidents = self.context.incidents
        incidents.plot(key, next(iter(incidents.open[key].members)), time_ns, ratio)
