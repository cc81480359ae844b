"""The host launches kernels more slowly than the GPU runs them."""

from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.columns.scans import where
from kerneltide.events.vendors import Work
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Fix, Found, Rule
from kerneltide.measure.timeline import WORTH_SAYING

#: A graph of fewer launches than this saves little more than its own launch costs.
_LEAST_LAUNCHES = 10


def find(facts: Facts) -> Fix | None:
    rows = where(facts.eager)
    if len(rows) < _LEAST_LAUNCHES or facts.mostly_graphs:
        return None
    # A collective's time is mostly waiting, which would distort the mean of the kernels.
    own = rows[facts.gpu.work[rows] != int(Work.COMM)]
    cases = partial(gpu_cases, facts, own, facts.gpu.dur_ns[own], [""], np.zeros(len(own), np.intp))
    return Fix(cases, unlaunched=rows)


def words(found: Found) -> tuple[str, str]:
    count = max(found.count, 1)
    host, gpu = format_duration(found.host_ns / count), format_duration(found.time_ns / count)
    evidence = (
        f"The host launches {found.count:,} kernels and copies one by one. Each runs for {gpu} on"
        f" average, and would take the host about {host} even without the profiler."
    )
    if found.host_ns < found.time_ns:
        evidence += " The GPU runs dry where they are short, and after each synchronisation."
    return evidence, (
        'Capture the step in a CUDA or HIP graph, as torch.compile(mode="reduce-overhead") does,'
        " or use larger batches."
    )


# Nearly every job gains a percent or two from graphs, which does not make it launch-bound.
LAUNCH_BOUND = Rule("launch_bound", "Launch-bound", find, words, WORTH_SAYING, host_only=True)
