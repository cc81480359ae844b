"""Simulates the fixes that the rules of advice propose.

A gain is the difference of two simulations: with and without the fix, and both without the host
time that the profiler adds. A fix is simulated only if a cheap bound says that it could matter.
"""

from collections.abc import Callable, Sequence

from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.registry import RULES
from kerneltide.measure.advice.rules.input_pipeline import INPUT_PIPELINE
from kerneltide.measure.advice.table import Advice, Gain, table_of
from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Timing
from kerneltide.simulator.scaling import Outcome
from kerneltide.simulator.trial import Trial, span_ns

#: From a timing for each model to the times of its points.
Solver = Callable[[list[Timing]], list[Array]]


def advice(models: Sequence[Model], timings: Sequence[Timing], solve: Solver) -> list[Advice]:
    """A fix changes the program, so all the ranks that are simulated together get it at once."""
    trials = list(map(Trial, models, timings))
    all_ns = sum(trial.span_ns for trial in trials)
    before_ns: list[int] = []
    gains: list[list[Gain]] = [[] for _ in trials]

    def spans_ns(changed: list[Timing]) -> list[int]:
        return list(map(span_ns, models, solve(changed)))

    for rule in RULES:
        # Half, so that a gain near the limit does not lose its smaller windows.
        least_ns = rule.least_share / 2 * all_ns
        # What one rank gains, every rank may gain.
        if rule.host_only and sum(trial.free_ns for trial in trials) * len(trials) <= least_ns:
            continue
        fixes = [rule.find(trial.facts) for trial in trials]
        most_ns = sum(trial.bound_ns(fix) for trial, fix in zip(trials, fixes, strict=True) if fix)
        if most_ns * len(trials) <= least_ns:
            continue
        before_ns = before_ns or spans_ns([trial.unprofiled for trial in trials])
        after_ns = spans_ns(list(map(Trial.fixed, trials, fixes)))
        # In a longer capture, this window's cases may be what another one gains from.
        if sum(before_ns) - sum(after_ns) <= least_ns and all(map(_is_whole, models)):
            continue
        for at, (trial, fix) in enumerate(zip(trials, fixes, strict=True)):
            saved_ns = max(before_ns[at] - after_ns[at], 0)
            cases, host_ns = (fix.cases(), trial.launching_ns(fix)) if fix else ((), 0)
            gains[at].append(Gain(rule.name, cases, saved_ns, host_ns))
    return [table_of(t.facts, t.span_ns, own) for t, own in zip(trials, gains, strict=True)]


def advice_of(window: Window, outcome: Outcome | None) -> Advice:
    """Advice is for the job as it was recorded, whatever what-if was asked."""
    if outcome is None:
        return _without_gpu(window)
    if outcome.advice is not None:
        return outcome.advice
    model = outcome.model
    return advice([model], [model.timing], lambda one: [model.network.solve(*one).time_ns])[0]


def _without_gpu(window: Window) -> Advice:
    """One thread loads a batch and then computes, so it gains all the time that it loads."""
    info, facts = window.capture, Facts(window)
    if info.gpu_events or not info.timed:
        return Advice.of()
    cases = fix.cases() if (fix := INPUT_PIPELINE.find(facts)) else []
    gains = [Gain(INPUT_PIPELINE.name, cases, sum(case.time_ns for case in cases))] * bool(cases)
    return table_of(facts, (info.end_ns - info.start_ns) * (window.index == 0), gains)


def _is_whole(model: Model) -> bool:
    return model.window.index == 0 and model.window.last
