"""Simulated pulses, for the demo, the tests and the benchmarks.

    job = PulseJob("llm", ranks=16)
    job.run(240)                                    # Four healthy minutes.
    job.run(180, extra=lambda step: [(AUGMENT, 0.02)])
    job.hang(120, late={7: SAVE_SHARD})
    job.end(crash={3: Ending(...)})

Each call returns the pulses of that stretch, in the order of their times.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from kerneltide.events.capture import Source, StepTimes
from kerneltide.events.pulse import (
    FRAME_SEPARATOR,
    Ending,
    GroupProgress,
    Pulse,
    RankPulse,
    StackTimes,
)

Stack = tuple[str, ...]
#: Given a step's number: the stacks that add time to it, each with its seconds.
Extra = Callable[[int], Iterable[tuple[Stack, float]]]

_MAIN = ("<module> (train.py:140)",)
FORWARD = (*_MAIN, "train (train.py:96)", "forward (model.py:52)")
BACKWARD = (*_MAIN, "train (train.py:98)", "backward (torch/autograd/__init__.py:354)")
AUGMENT = (*_MAIN, "train (train.py:94)", "augment (data/transforms.py:88)")
SAVE_SHARD = (*_MAIN, "train (train.py:103)", "save_shard (ckpt.py:41)")
#: The shares of a usual step.
_USUAL = ((AUGMENT, 0.1), (FORWARD, 0.3), (BACKWARD, 0.6))
#: A step of this many times the usual length has its samples marked as slow.
_SLOW_RATIO = 3
_NS = 10**9


@dataclass
class PulseJob:
    """Data-parallel training with one all-reduce in each step. Change a field between calls."""

    workload: str = "simulated"
    ranks: int = 8
    ranks_per_host: int = 8
    step_s: float = 0.1
    #: Standard deviation of a step's time, as a share of it.
    noise: float = 0.02
    pulse_s: float = 5.0
    #: It moves on with each pulse. The default is 2026-01-01T00:00:00Z.
    now_ns: int = 1_767_225_600 * _NS
    labels: dict[str, str] = field(default_factory=dict)
    seed: int = 0
    serving: bool = False
    #: Changes each rank's part of each pulse.
    edit: Callable[[RankPulse], RankPulse] = field(default_factory=lambda: lambda own: own)

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)
        self.restart()

    def restart(self) -> None:
        """Begin again with new processes on the same hosts."""
        self.steps = self._number = self._last_step_ns = 0
        self._began_ns = self._step_start_ns = self.now_ns
        self._under_way: list[tuple[Stack, int]] = []
        self._gone: set[int] = set()

    def run(self, seconds: float, extra: Extra = lambda step: ()) -> list[Pulse]:
        """Make steps."""
        pulses = []
        for _ in range(round(seconds / self.pulse_s)):
            walls_ns, sampled = self._step_until(self.now_ns + round(self.pulse_s * _NS), extra)
            times = StepTimes(self.steps - len(walls_ns), walls_ns, (False,) * len(walls_ns))
            ranks = [
                msgspec.structs.replace(self._rank(rank, BACKWARD), step_times=times)
                for rank in self._alive
            ]
            pulses += self._send(ranks, sampled)
        return pulses

    def hang(self, seconds: float, late: Mapping[int, Stack]) -> list[Pulse]:
        """The `late` ranks stay in their stacks, and the others wait in the next all-reduce."""
        pulses = []
        for _ in range(round(seconds / self.pulse_s)):
            ranks = [self._rank(r, late.get(r, BACKWARD), r not in late) for r in self._alive]
            pulses += self._send(ranks, None)
        return pulses

    def skip(self, seconds: float) -> None:
        """Let time pass as if the job had been suspended."""
        self.now_ns += round(seconds * _NS)
        self._step_start_ns += round(seconds * _NS)

    def end(self, crash: Mapping[int, Ending] | None = None) -> list[Pulse]:
        """End all ranks cleanly, or else only those in `crash`."""
        endings = crash or dict.fromkeys(self._alive, Ending(how="clean", time_ns=self.now_ns))
        ranks = [
            msgspec.structs.replace(self._rank(rank, BACKWARD), ending=ending)
            for rank, ending in sorted(endings.items())
        ]
        self._gone.update(endings)
        return self._send(ranks, Counter())

    @property
    def _alive(self) -> list[int]:
        return [rank for rank in range(self.ranks) if rank not in self._gone]

    def _step_until(
        self, end_ns: int, extra: Extra
    ) -> tuple[tuple[int, ...], Counter[tuple[Stack, bool]]]:
        walls_ns: list[int] = []
        sampled: Counter[tuple[Stack, bool]] = Counter()
        while True:
            if not self._under_way:
                usual_s = self.step_s * max(self._random.gauss(1, self.noise), 0.1)
                parts = [*((stack, share * usual_s) for stack, share in _USUAL), *extra(self.steps)]
                self._under_way = [(stack, round(seconds * _NS)) for stack, seconds in parts]
            wall_ns = sum(time_ns for _, time_ns in self._under_way)
            if self._step_start_ns + wall_ns > end_ns:
                return tuple(walls_ns), sampled
            for stack, time_ns in self._under_way:
                sampled[stack, wall_ns > _SLOW_RATIO * self.step_s * _NS] += time_ns
            walls_ns.append(wall_ns)
            self._last_step_ns = self._step_start_ns = self._step_start_ns + wall_ns
            self.steps, self._under_way = self.steps + 1, []

    def _rank(self, rank: int, stack: Stack, waits: bool = False) -> RankPulse:
        group = GroupProgress(
            group="0",
            members=f"0-{self.ranks - 1}",
            entered=self.steps + waits,
            completed=self.steps,
            name="allreduce",
        )
        host = f"sim-{rank // self.ranks_per_host}"
        return RankPulse(
            source=Source(self.workload, host, rank, 1000 + rank),
            run=f"{self.workload}/{self._began_ns}/{rank}",
            number=self._number,
            world_size=self.ranks,
            labels=self.labels,
            began_ns=self._began_ns,
            start_ns=self.now_ns,
            end_ns=self.now_ns + round(self.pulse_s * _NS),
            interval_ns=round(self.pulse_s * _NS),
            serving=self.serving,
            last_step_ns=self._last_step_ns,
            steps=self.steps,
            groups=(group,) if self.ranks > 1 else (),
            host_bytes=8 << 30,
            host_limit_bytes=64 << 30,
            device_bytes=50 << 30,
            device_limit_bytes=80 << 30,
            stack=stack,
        )

    def _send(
        self, ranks: Sequence[RankPulse], sampled: Counter[tuple[Stack, bool]] | None
    ) -> list[Pulse]:
        """Without `sampled`, each rank has been in its stack all the time."""
        self.now_ns += round(self.pulse_s * _NS)
        self._number += 1
        by_host: dict[str, list[RankPulse]] = {}
        for own in map(self.edit, ranks):
            by_host.setdefault(own.source.host, []).append(own)
        return [
            Pulse(
                workload=self.workload,
                host=host,
                time_ns=self.now_ns,
                simulated=True,
                ranks=tuple(own),
                stacks=_stacks(own, sampled),
            )
            for host, own in by_host.items()
        ]


def _stacks(ranks: list[RankPulse], sampled: Counter[tuple[Stack, bool]] | None) -> StackTimes:
    rows = [
        (at, FRAME_SEPARATOR.join(stack), slow, time_ns)
        for at, own in enumerate(ranks)
        for (stack, slow), time_ns in (
            {(own.stack, True): own.end_ns - own.start_ns} if sampled is None else sampled
        ).items()
    ]
    columns = zip(("process", "stack", "slow", "time_ns"), zip(*rows, strict=True), strict=False)
    return StackTimes.of(**{name: list(values) for name, values in columns})
