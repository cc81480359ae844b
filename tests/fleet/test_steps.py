"""The findings `step` and `stall`, from simulated pulses."""

from functools import cache

import pytest
from msgspec.structs import replace

from benchmarks.series import summary_of
from kerneltide.analysis.backtest import end_ms
from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import AUGMENT, SAVE_SHARD, PulseJob
from kerneltide.events.capture import Source
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet

UPLOAD = (*AUGMENT[:2], "upload (metrics.py:17)")


def slower(step):
    return [(AUGMENT, 0.02)]


def every(steps, seconds, stack=UPLOAD):
    return lambda step: [(stack, seconds)] * (step % steps == steps - 1)


def both(*extras):
    return lambda step: [part for extra in extras for part in extra(step)]


@cache
def _summary():
    return summary_of(DemoJob(ranks=1, layers=1, capture_noise=0).round(0)[0])


class Watched:
    """A simulated job, and the fleet stage that gets its messages."""

    def __init__(self, ranks=2, **options):
        self.job, self.fleet = PulseJob("llm", ranks=ranks, **options), Fleet(counting=False)
        # As a job does that evaluates or saves, it keeps reading and writing.
        self.job.edit = lambda own: replace(own, io_bytes=own.number * 10**8)
        #: Findings by id: each as it first became critical, with the time.
        self.critical = {}

    def send(self, messages):
        for message in messages:
            self.fleet.handle(message, end_ms(message))
            for finding in self.firing:
                if finding.severity == "page":
                    self.critical.setdefault(finding.id, (finding, self.job.now_ns))
        return self

    def run(self, seconds, extra=lambda step: ()):
        for _ in range(round(seconds / self.job.pulse_s)):
            self.send(self.job.run(self.job.pulse_s, extra))
        return self

    def capture(self, batch=""):
        """`batch` is added to every size in the shapes."""
        base, now_ns = _summary(), self.job.now_ns
        source, span_ns = (
            Source("llm", "sim-0", 0, 1000),
            base.capture.end_ns - base.capture.start_ns,
        )
        times = {"start_ns": now_ns - span_ns, "end_ns": now_ns, "content_hash": str(now_ns)}
        info = replace(base.capture, source=source, ongoing=True, round_id=str(now_ns), **times)
        strings = tuple(text.replace("]", f"{batch}]", 1) for text in base.step_kernels.strings)
        kernels = base.step_kernels.replace(strings=strings)
        return self.send([replace(base, capture=info, t0_ns=0, t1_ns=now_ns, step_kernels=kernels)])

    def run_with_captures(self, minutes, extra=lambda step: (), batch=""):
        for _ in range(minutes):
            self.run(30, extra).capture(batch).run(30, extra)
        return self

    @property
    def firing(self):
        incidents = self.fleet.state.workloads["llm"].detection.incidents
        return incidents.firing(self.fleet.state.now_ms)

    @property
    def ever(self):
        return [*self.fleet.state.workloads["llm"].detection.incidents.resolved, *self.firing]


@pytest.mark.parametrize(("pulse_s", "share"), [(5, 98), (10, 99)])
def test_slower_steps_are_critical_within_three_minutes_and_then_resolve(pulse_s, share):
    watched = Watched(ranks=16, pulse_s=pulse_s).run(240)
    onset_ns = watched.job.now_ns
    ((finding, when_ns),) = watched.run(180, slower).critical.values()
    assert when_ns - onset_ns <= 120 * 10**9 and abs(finding.onset_ns - onset_ns) <= 10 * 10**9
    assert (finding.kind, finding.ranks) == ("step", tuple(range(16)))
    assert finding.text == (
        f"steps take 1.20× as long. {share}% of that is host time in `augment` "  # noqa: RUF001
        "(data/transforms.py:88), on all 16 ranks."
    )
    assert sum(cause.added_ns for cause in finding.causes) == pytest.approx(20e6, rel=0.02)
    assert finding.lost_per_step_ns == pytest.approx(20e6, rel=0.02)
    (change,) = (each for each in finding.stacks if each.stack == AUGMENT)
    assert (change.before_ns, change.after_ns) == pytest.approx((10e6, 30e6), abs=1e6)
    assert not watched.run(60).firing and len(watched.ever) == 1


def far_slower(step):
    return [(AUGMENT, 0.06)]


@pytest.mark.parametrize(
    ("seconds", "extra", "release", "critical"),
    [
        (180, slower, "v41", 2),
        (600, slower, "v41", 3),
        (180, far_slower, "v41", 3),
        (180, slower, "v42", 3),
    ],
    ids=["the same again", "longer", "larger", "with a release"],
)
def test_a_slowdown_that_keeps_coming_and_going_stops_paging(seconds, extra, release, critical):
    watched = Watched(labels={"release": "v41"}).run(1_300)
    for _ in range(2):
        watched.run(180, slower).run(1_000)
    watched.job.labels = {"release": release}
    assert len(watched.run(seconds, extra).firing) == 1
    assert len(watched.critical) == critical


def test_the_baseline_outlasts_a_restart_and_the_release_is_named():
    watched = Watched(labels={"release": "v41", "slurm_job": "1"}).run(240)
    watched.send(watched.job.end())
    watched.job.now_ns += 3 * 3_600 * 10**9
    watched.job.labels = {"release": "v42", "slurm_job": "2"}
    watched.job.restart()
    (finding,) = watched.run(150, slower).firing
    assert finding.severity == "page" and "as long since release v42. " in finding.text
    assert finding.changed == "release: v41 -> v42; slurm_job: 1 -> 2"
    assert not watched.send(watched.job.end()).firing

    watched.job.restart()
    (again,) = watched.run(70, slower).firing
    assert (again.onset_ns, again.changed) == (finding.onset_ns, finding.changed)
    watched.send(watched.job.end()).job.restart()
    assert len(watched.run(120).ever) == 2 and not watched.firing


def test_it_is_a_notice_until_a_capture_shows_the_same_shapes():
    watched = Watched().run_with_captures(4).run(180, slower)
    assert [finding.severity for finding in watched.firing] == ["notice"]
    (finding,) = watched.capture().firing
    assert (finding.severity, finding.causes[0].name) == ("page", AUGMENT[-1])


@pytest.mark.parametrize("paused, seconds", [(True, 120), (False, 660)])
def test_or_until_it_is_clear_that_none_will_come(paused, seconds):
    watched = Watched().run_with_captures(4)
    watched.job.edit = lambda own: replace(own, not_captured="paused" * paused)
    assert not watched.run(seconds - 70, slower).critical
    assert watched.run(70, slower).critical


def test_a_new_batch_size_gets_a_baseline_of_its_own():
    watched = Watched().run_with_captures(4)
    watched.job.step_s = 0.15
    watched.run(90).run_with_captures(5, batch="0")
    assert not watched.critical and not watched.firing
    watched.run_with_captures(3, lambda step: [(AUGMENT, 0.03)], batch="0")
    assert watched.firing[0].ratio == pytest.approx(1.2, abs=0.01)
    watched.job.step_s = 0.1
    assert not watched.run_with_captures(2).firing
    assert watched.run_with_captures(3, slower).firing[0].ratio == pytest.approx(1.2, abs=0.01)


def warming_up(watched):
    watched.send(watched.job.end()).job.restart()
    watched.run(600, lambda step: [(AUGMENT, 60 * (step == 0) + 0.2 * 0.995**step)])


def another_world_size(watched):
    watched.send(watched.job.end())
    watched.job.ranks, watched.job.step_s = 4, 0.2
    watched.job.restart()
    watched.run(300)


def compiling(watched):
    began_ns = watched.job.now_ns
    watched.job.edit = lambda own: replace(own, compile_ns=(own.end_ns - began_ns) // 2)
    watched.run(300, every(20, 2))


def being_profiled(watched):
    def profiled(own):
        times = own.step_times
        return replace(own, step_times=replace(times, profiled=(True,) * len(times.wall_ns)))

    watched.job.edit = profiled
    watched.run(300, slower)


def evaluating_and_saving(watched):
    first = watched.job.steps + 10
    seconds = {first: 300, first + 1: 120, first + 2: 1, first + 30: 2}
    watched.run(700, lambda step: [(SAVE_SHARD, seconds[step])] if step in seconds else [])


def a_slow_minute(watched):
    watched.run(50, slower).run(200)


@pytest.mark.parametrize(
    "event",
    [
        warming_up,
        another_world_size,
        compiling,
        being_profiled,
        evaluating_and_saving,
        a_slow_minute,
    ],
)
def test_everyday_events_wake_nobody(event):
    event(watched := Watched().run(240))
    assert not watched.critical


@pytest.mark.parametrize(
    "step_s, pulse_s, hours, usual",
    [
        (0.1, 5, 0.3, every(60, 3)),
        (0.1, 5, 0.5, both(every(30, 0.5), every(1_000, 20))),
        (1, 60, 8, every(1_800, 200, SAVE_SHARD)),
        (1, 60, 8, both(every(50, 4), every(1_800, 200, SAVE_SHARD))),
    ],
    ids=["epoch ends", "two kinds", "half-hourly checkpoints", "those among short stalls"],
)
def test_stalls_that_the_job_always_had_are_none(step_s, pulse_s, hours, usual):
    assert not Watched(ranks=1, step_s=step_s, pulse_s=pulse_s).run(hours * 3_600, usual).ever


@pytest.mark.parametrize(
    ("usual", "seconds"),
    [(lambda step: (), 170), (every(300, 1.5, SAVE_SHARD), 170), (every(700, 20, SAVE_SHARD), 210)],
)
def test_a_new_stall_is_critical_within_three_minutes_and_then_resolves(usual, seconds):
    """The time that long checkpoints take meanwhile comes on top."""
    watched = Watched().run(240, usual)
    ((finding, _),) = watched.run(seconds, both(usual, every(60, 3))).critical.values()
    assert (finding.kind, finding.causes[0].name) == ("stall", UPLOAD[-1])
    assert finding.lost_share == pytest.approx(1 / 3, abs=0.12)
    assert not watched.run(150, usual).firing
    assert watched.run(seconds, both(usual, every(60, 3))).firing[0].severity == "page"


def test_a_stall_is_said_in_words_and_lasts():
    watched = Watched().run(240).run(2_400, every(50, 5, SAVE_SHARD))
    (finding,) = watched.ever
    assert finding.text == (
        "one step in 50 takes 5 s longer, which costs 50% of the time. "
        "98% of that is checkpointing in `save_shard` (ckpt.py:41), on all 2 ranks."
    )
    assert not finding.resolved_ms


@pytest.mark.parametrize("name, extra", [("", slower), ("steps", slower), ("stalls", every(60, 3))])
def test_what_is_accepted_becomes_the_baseline(name, extra):
    watched = Watched().run(240).run(150, extra)
    assert watched.firing
    accepted = AcceptBaseline(workload="llm", name=name, id="1")
    watched.fleet.accept(accepted, watched.fleet.state.now_ms)
    assert not watched.firing and not watched.run(400, extra).firing
    assert watched.run(150, both(extra, lambda step: [(AUGMENT, 0.04)])).firing


def test_a_small_slowdown_takes_longer_and_a_far_larger_one_is_explained_too():
    watched = Watched().run(240).run(180, lambda step: [(AUGMENT, 0.012)])
    assert watched.firing and not watched.critical
    assert watched.run(400, lambda step: [(AUGMENT, 0.012)]).critical
    (finding,) = watched.run(120, lambda step: [(UPLOAD, 0.5)]).firing
    assert (round(finding.ratio), finding.causes[0].name) == (6, UPLOAD[-1])


def test_a_restart_of_the_service_at_any_pulse_changes_nothing():
    kept, restored = Watched(), Watched()
    for seconds, extra in [(240, every(300, 1)), (130, both(slower, every(60, 3))), (30, slower)]:
        kept.run(seconds, extra)
        for _ in range(seconds // 5):
            restored.run(5, extra)
            restored.fleet = Fleet.restore(FleetConfig(), restored.fleet.snapshot())
    assert {finding.kind for finding in kept.firing} == {"step", "stall"}
    assert len({finding.incident for finding in kept.firing}) == 1
    assert restored.fleet.snapshot() == kept.fleet.snapshot()
