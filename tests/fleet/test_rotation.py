"""Detection in a simulated job whose ranks are captured in rotation."""

from functools import cache

import pytest
from msgspec.structs import replace

from benchmarks.series import Noise, Series, summary_of
from kerneltide.agent.job.rotation import next_turn
from kerneltide.demo.faults import Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import PulseJob
from kerneltide.fleet import view
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.suspects import suspects

GAP_S = 360


class Rotating:
    """Pulses keep its ranks present, and it follows the fleet stage's suspects as agents do."""

    def __init__(self, ranks, capture):
        self.ranks, self.capture, self.fleet = ranks, capture, Fleet()
        self.pulses = PulseJob("llm", ranks=ranks, step_s=30, pulse_s=GAP_S / 2)
        self.turn, self.rounds, self.followed, self.captures = None, 0, (), 0

    def round(self):
        turn = self.turn = next_turn(self.turn, self.ranks, 8, GAP_S, 2_400)
        for rank in (r for r in range(self.ranks) if turn.includes(r, self.ranks, self.followed)):
            summary = self.capture(self.rounds, rank)
            source = replace(summary.capture.source, host=f"sim-{rank // 8}", pid=1000 + rank)
            info = replace(summary.capture, source=source, turn_ms=turn.cycle_ms, ongoing=True)
            self.fleet.add(replace(summary, capture=info), self.pulses.now_ns // 10**6 + 5_000)
            self.captures += 1
        for pulse in self.pulses.run(GAP_S):
            self.fleet.add_pulse(pulse, pulse.time_ns // 10**6)
        detection = self.fleet.state.workloads["llm"].detection
        self.rounds, self.followed = self.rounds + 1, suspects(detection, self.fleet.config.drift)
        firing = detection.incidents.firing(self.fleet.state.now_ms)
        return [(finding.kind, finding.ranks) for finding in firing if finding.severity == "page"]

    def rounds_until(self, wanted):
        return next(count for count in range(1, 30) if self.round() == wanted)


@pytest.mark.parametrize("rank", [3, 250])
def test_a_slow_gpu_is_found_within_the_hour_and_resolves_as_quickly(rank):
    base, slow = summary_of(DemoJob(ranks=1, layers=1).round(0)[0]), {}
    series = Series(base, rank, Noise(outliers=0), "llm", GAP_S * 10**9)
    job = Rotating(256, lambda index, rank: series.capture(index, rank, slow.get(rank, 1.0)))
    assert not any(job.round() for _ in range(13)) and job.captures < 13 * 256 / 5
    detail = view.workload([job.fleet], "llm", job.fleet.state.now_ms)
    assert len(detail.gpu_ratios) == 256
    assert job.fleet.state.workloads["llm"].interval_ms == GAP_S * 1_000
    slow[rank] = 1.15
    assert job.rounds_until([("gpu", (rank,))]) * GAP_S <= 3_600
    slow.clear()
    assert job.rounds_until([]) <= 3 and not job.round() and not job.followed


def test_a_straggler_is_found_though_most_rounds_leave_it_out():
    late = Straggler(ranks=(27,))
    demo = DemoJob(ranks=40, layers=1, workload="llm", interval_ns=GAP_S * 10**9, faults=(late,))
    captures = cache(demo.round)
    job = Rotating(40, lambda index, rank: summary_of(captures(index)[rank]))
    assert job.rounds_until([("straggler", (27,))]) <= 6
