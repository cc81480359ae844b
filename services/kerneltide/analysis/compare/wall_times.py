"""The wall time of every step of a side, where its source has pulses or reports of step times.

Captures hold few of a job's steps, and so miss a pause that comes every fifty.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from kerneltide.agent.job.schedule import WARM_UP_STEPS
from kerneltide.analysis.compare.model import Moment, Samples
from kerneltide.columns.table import Array
from kerneltide.events.capture import Source, StepTimes
from kerneltide.events.pulse import Pulse

#: Steps are taken in this many stretches, which are the samples. Neighbouring steps are slow
#: together, so single steps would understate the noise.
STRETCHES = 10
#: With fewer steps than two in a stretch, captures say as much.
MIN_STEPS = 2 * STRETCHES
#: The ranks of a job take their steps together, so more of them would add nothing.
_MAX_PROCESSES = 16


class WallTimes:
    def __init__(self, wanted: Callable[[int], bool] | None = None) -> None:
        """`wanted` chooses among step numbers, in place of the rule that leaves out the first."""
        self._wanted = wanted
        self._processes: dict[str, set[tuple[str, int]]] = defaultdict(set)
        #: By workload: rows of step number and wall time.
        self._steps: dict[str, list[Array]] = defaultdict(list)
        self.simulated = False

    @property
    def workloads(self) -> list[str]:
        return sorted(name for name in self._steps if self.count(name) >= MIN_STEPS)

    def add(self, source: Source, times: StepTimes | None) -> None:
        processes = self._processes[source.workload]
        if times and len(processes) < _MAX_PROCESSES:
            processes.add((source.host, source.rank))
        if times and (source.host, source.rank) in processes:
            steps = enumerate(zip(times.wall_ns, times.profiled, strict=False), times.first_step)
            rows = [(n, ns) for n, (ns, profiled) in steps if not profiled and self._counts(n)]
            self._steps[source.workload].append(np.array(rows, np.int64).reshape(-1, 2))

    def noting(self, pulses: Iterable[Pulse]) -> Iterator[Pulse]:
        """Add the steps of pulses that are on their way to another reader."""
        for pulse in pulses:
            self.simulated |= pulse.simulated
            for own in pulse.ranks:
                self.add(own.source, own.step_times)
            yield pulse

    def count(self, workload: str) -> int:
        return len(self._means_ms(workload))

    def stretches(self, workload: str) -> Samples:
        """The mean step of each stretch. Empty if there are too few steps."""
        if len(steps_ms := self._means_ms(workload)) < MIN_STEPS:
            return Samples()
        means_ms = np.array([part.mean() for part in np.array_split(steps_ms, STRETCHES)])
        # Stretches differ in length by a step, which must not move the mean of all.
        means_ms += steps_ms.mean() - means_ms.mean()
        moments = [Moment(round=at) for at in range(STRETCHES)]
        return Samples(moments, means_ms, np.zeros(STRETCHES), time_ms=np.zeros((STRETCHES, 0)))

    def _counts(self, number: int) -> bool:
        return self._wanted(number) if self._wanted else number >= WARM_UP_STEPS

    def _means_ms(self, workload: str) -> Array:
        """Each step's mean over the ranks, in the order of their numbers."""
        numbers, wall_ns = np.concatenate([np.zeros((0, 2), np.int64), *self._steps[workload]]).T
        step = np.unique(numbers, return_inverse=True)[1]
        means_ms: Array = np.bincount(step, wall_ns) / np.bincount(step) / 1e6
        return means_ms
