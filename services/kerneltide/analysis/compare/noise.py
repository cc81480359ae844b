"""Estimates a difference between two sets of samples, and how far chance alone could move it."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kerneltide.analysis.compare.model import Moment, Run, Samples, Unit
from kerneltide.columns.table import Array

TWO_SIDED, ONE_SIDED = 0.975, 0.95
#: With this many captures on both sides, noise is taken between captures, where it is larger.
_ENOUGH_CAPTURES = 3
#: Timers tick in microseconds, so a few samples can agree exactly by chance.
_SMALLEST_CHANGE = 0.01
_MANY_DEGREES = 400


@dataclass(frozen=True)
class Change:
    baseline_ms: float
    test_ms: float
    #: Half the width of the confidence interval; None where there are too few samples.
    noise_ms: float | None

    @property
    def delta_ms(self) -> float:
        return self.test_ms - self.baseline_ms

    @property
    def ratio(self) -> float | None:
        """The change as a share of the baseline; above 0 is slower."""
        return self.delta_ms / self.baseline_ms if self.baseline_ms else None

    @property
    def status(self) -> str:
        if bool(self.baseline_ms) != bool(self.test_ms):
            return "new" if self.test_ms else "vanished"
        if self.noise_ms is None:
            return "noise unknown"
        if abs(self.delta_ms) <= self.noise_ms:
            return "within noise"
        if abs(self.delta_ms) < _SMALLEST_CHANGE * self.baseline_ms:
            return "under 1%"
        return "slower" if self.delta_ms > 0 else "faster"


def common_unit(*runs: Run) -> Unit:
    return Unit.STEP if all(run.samples[Unit.STEP] for run in runs) else Unit.CAPTURE


class Pairing:
    """Compares like with like: steps of the same load, weighted the same on both sides."""

    def __init__(self, baseline: list[Moment], test: list[Moment]) -> None:
        shared = {m.bucket for m in baseline} & {m.bucket for m in test}
        #: False if the sides have no load in common, so that all steps are taken as alike.
        self.same_load = bool(shared)
        sides = [
            {row: m if shared else m._replace(bucket="") for row, m in enumerate(moments)}
            for moments in (baseline, test)
        ]
        sides = [{r: m for r, m in s.items() if m.bucket in (shared or {""})} for s in sides]
        #: How many moments of each side are used.
        self.used = len(sides[0]), len(sides[1])
        self.by_capture = all(len({m.round for m in s.values()}) >= _ENOUGH_CAPTURES for s in sides)
        first, second = (self._observations(side) for side in sides)
        self._strata = [(first[bucket], second[bucket]) for bucket in first]
        #: True if a side is one observation, which may be an outlier of its own run.
        self.has_lone_side = min(sum(map(len, side.values())) for side in (first, second)) == 1
        self.degrees = sum(len(a) + len(b) - 2 for a, b in self._strata)

    @classmethod
    def of(cls, baseline: Samples, test: Samples) -> "Pairing":
        return cls(baseline.moments, test.moments)

    def _observations(self, moments: dict[int, Moment]) -> dict[str, list[list[int]]]:
        """By load, the rows that make up each independent observation."""
        found: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, moment in moments.items():
            found[moment.bucket][moment.round if self.by_capture else row].append(row)
        return {bucket: list(groups.values()) for bucket, groups in found.items()}

    def change(self, baseline: Array, test: Array, confidence: float = TWO_SIDED) -> Change:
        return self.changes(baseline[:, None], test[:, None], confidence)[0]

    def changes(self, baseline: Array, test: Array, confidence: float = TWO_SIDED) -> list[Change]:
        """Apply Student's test with a pooled variance to each column."""
        means, squares = np.zeros((2, baseline.shape[1])), np.zeros(baseline.shape[1])
        weights = [len(a) * len(b) / (len(a) + len(b)) for a, b in self._strata]
        for weight, stratum in zip(weights, self._strata, strict=True):
            for side, figures in enumerate((baseline, test)):
                observed = np.array([figures[rows].mean(axis=0) for rows in stratum[side]])
                means[side] += observed.mean(axis=0) * (weight / sum(weights))
                squares += observed.var(axis=0) * len(observed)
        noise: list[float | None] = [None] * len(squares)
        if self.degrees:
            error = np.sqrt(squares / self.degrees / sum(weights))
            noise = (student_quantile(confidence, self.degrees) * error).tolist()
        return [Change(*figures) for figures in zip(*means.tolist(), noise, strict=True)]


def weighted_medians(values: Array, weights: Array) -> Array:
    """Take the median of each row, with one weight for each column."""
    order = np.argsort(values, axis=1)
    middle = (np.cumsum(weights[order], axis=1) < weights.sum() / 2).sum(axis=1)
    rows = np.arange(len(values))
    medians: Array = values[rows, order[rows, middle]]
    return medians


@lru_cache(256)
def student_quantile(probability: float, degrees: int) -> float:
    """Invert Student's distribution, which is a finite series in atan(t / sqrt(degrees))."""
    degrees = min(degrees, _MANY_DEGREES)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _central_mass(angle, degrees) < 2 * probability - 1:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees) * math.tan(low)


def _central_mass(angle: float, degrees: int) -> float:
    odd, cosine = degrees % 2, math.cos(angle)
    term, series = cosine if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if odd else series
