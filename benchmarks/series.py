"""Simulated series of captures: one real summary, repeated with noise and faults.

Only kernel times are changed, in the summary, so that a capture costs microseconds to make.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kerneltide.base.names import stem
from kerneltide.columns.groups import lookup
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, Device, Source
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import Collectives, KernelTotals, Summary
from kerneltide.events.vendors import Work
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.kernels import compute as kernel_totals
from kerneltide.readers.files import read_file
from kerneltide.simulator.summary import measure

START_NS = 1_767_225_600 * 10**9
INTERVAL_NS = 600 * 10**9


def summary_of(capture: Capture) -> Summary:
    (window,) = link(capture, LinkerConfig(window_ns=3_600 * 10**9))
    return measure(window, Simulation())


def trace_summary(path: Path) -> Summary:
    return summary_of(read_file(path).captures[0])


def kernel_shares(summary: Summary) -> dict[str, float]:
    """Each computation kernel's share of GPU time, the largest first."""
    table = summary.kernels
    totals = np.bincount(table.name, table.total_ns * (table.work == Work.COMPUTATION))
    shares = totals / table.total_ns.sum()
    return {table.strings[i]: shares[i] for i in np.argsort(-shares, kind="stable") if shares[i]}


def rows_of(table: KernelTotals, kernel: str) -> Array:
    return np.array([stem(word) == stem(kernel) for word in table.strings])[table.name]


def scaled(table: KernelTotals, factors: Array) -> KernelTotals:
    return table.replace(
        median_ns=(table.median_ns * factors).astype(np.int64),
        total_ns=(table.total_ns * factors).astype(np.int64),
    )


def respelled(table: KernelTotals, column: str, rows: Array, suffix: str) -> KernelTotals:
    """Give some rows new text in one column, as another kernel or other shapes would."""
    texts = {n: table.text(getattr(table, n)) for n, c in table.columns().items() if c.text}
    changed = zip(texts[column], rows.tolist(), strict=True)
    texts[column] = [text + suffix if text and chosen else text for text, chosen in changed]
    return KernelTotals.of(**table.arrays() | texts)


@dataclass(kw_only=True)
class Noise:
    """Relative spreads. All are drawn afresh for each capture of each GPU."""

    #: Of each kernel by itself, and of all of them together.
    kernel: float = 0.01
    common: float = 0.0
    #: The chance of an outlier capture. A third of them slow all kernels by one factor of up to
    #: 1.5, a third slow each by its own, and a third slow one kernel in five by up to 2.
    outliers: float = 0.03

    def factors(self, random: np.random.Generator, names: int) -> Array:
        factors = random.lognormal(random.normal(0, self.common), self.kernel, names)
        if random.random() >= self.outliers:
            return factors
        together, each = random.uniform(1.05, 1.5), random.uniform(1, 1.5, names)
        some = np.where(random.random(names) < 0.2, random.uniform(1.1, 2, names), 1)
        return factors * (together, each, some)[random.integers(3)]


@dataclass
class Series:
    base: Summary
    seed: int = 0
    noise: Noise = field(default_factory=Noise)
    workload: str = "simulated"
    interval_ns: int = INTERVAL_NS

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(self.seed)

    def capture(
        self,
        index: int,
        rank: int = 0,
        factors: Array | float = 1.0,
        table: KernelTotals | None = None,
        host: str = "",
        **changed: object,
    ) -> Summary:
        """`factors` slow the rows of `table`, by default the base's, on top of the noise."""
        base, device = self.base, self.base.gpus[0].device
        table = base.kernels if table is None else table
        noise = self.noise.factors(self._random, len(table.strings))[table.name]
        shift_ns = START_NS + index * self.interval_ns - base.capture.start_ns
        host = host or f"node-{rank // 8}"
        info = replace(
            base.capture,
            source=Source(self.workload, host, rank, 1000 + index),
            devices=(Device(device, base.capture.device(device).model, f"GPU-{host}-{rank}"),),
            content_hash=str(index),
            start_ns=base.capture.start_ns + shift_ns,
            end_ns=base.capture.end_ns + shift_ns,
            simulated=True,
            **changed,
        )
        return replace(
            base,
            capture=info,
            t0_ns=base.t0_ns + shift_ns,
            t1_ns=base.t1_ns + shift_ns,
            kernels=scaled(table, noise * factors),
            collectives=_NO_COLLECTIVES,
        )

    def captures(self, indices: range, **arguments) -> Iterator[Summary]:
        return (self.capture(index, **arguments) for index in indices)


_NO_COLLECTIVES = Collectives.of()


def step_samples(path: Path, steps: int) -> tuple[Summary, list[KernelTotals]]:
    """Return a trace's summary, and its kernels' totals for each choice of so many real steps."""
    (window,) = link(read_file(path).captures[0], LinkerConfig(window_ns=3_600 * 10**9))
    step = lookup(window.host.step, window.gpu.launch, -1)
    choices = combinations(np.unique(step[step >= 0]).tolist(), steps)
    tables = [
        kernel_totals(replace(window, gpu=window.gpu.take(np.isin(step, c)))) for c in choices
    ]
    return measure(window, Simulation()), tables


def resampled(base: Summary, tables: list[KernelTotals], seed: int, count: int) -> list[Summary]:
    """Captures whose only noise is that between the real steps."""
    series = Series(base, seed, Noise(kernel=0, outliers=0))
    drawn = np.random.default_rng(seed).integers(len(tables), size=count)
    return [series.capture(index, table=tables[which]) for index, which in enumerate(drawn)]
