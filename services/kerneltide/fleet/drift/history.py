"""One GPU's latest deviations for each series, and the noise between its captures.

Assumption: the noise changes slowly, while the level may step or creep at any time.

Method: while a series is young, its noise is the scatter of its deviations. Later it is learnt
from the changes between neighbouring captures, which neither a step nor creep inflates.
"""

import math

import msgspec
import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.drift import statistics
from kerneltide.fleet.drift.baseline import Deviations, widened, zeros
from kerneltide.fleet.drift.modes import BANDS, Past
from kerneltide.fleet.drift.shifts import MIN_RUN, SPANS, Noise, Run
from kerneltide.fleet.drift.signatures import WHOLE
from kerneltide.fleet.drift.statistics import MAD_TO_SIGMA, MIN_KERNELS, OUTLIER_SCATTER, QUANTUM

DEPTH = SPANS[-1]
#: Captures behind a baseline before it is tested against. Fewer say too little of the noise.
MIN_BASELINE = 6
#: Weights are stored in one byte.
_FULL_WEIGHT = 255
#: The rows of `History.noise`. DF stands for degrees of freedom.
_SQUARES, _DF, _SPIKES, _SEEN, _USUAL_NS, _SIGMA, _SIGMA_DF = _ROWS = range(7)


class History(msgspec.Struct):
    """Rows are captures, the newest first, and columns are series. Weight 0 means absent."""

    values: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.int16, DEPTH, 0))
    weights: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.uint8, DEPTH, 0))
    #: By capture: below 1 where all its kernels were far off in different ways.
    trust: list[float] = []
    start_ns: list[int] = []
    noise: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.float32, len(_ROWS), 0))
    older: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.int32, len(BANDS), 0))
    since_fit: int = 0

    def widen(self, size: int) -> None:
        if self.values.shape[1] < size:
            self.values, self.weights = widened(self.values, size), widened(self.weights, size)
            self.noise, self.older = widened(self.noise, size), widened(self.older, size)

    def keep(self, series: Array, size: int) -> None:
        self.widen(size)
        self.values, self.weights = self.values[:, series], self.weights[:, series]
        self.noise, self.older = self.noise[:, series], self.older[:, series]

    def forget(self, series: list[int]) -> None:
        self.values[:, series] = self.weights[:, series] = 0
        self.noise[:, series] = self.older[:, series] = 0

    def erase(self, series: int, rows: slice) -> None:
        """Forget a shift that is over, which would else be found again or taken for normal."""
        self.values[rows, series] = self.weights[rows, series] = 0

    def push(
        self, now: Deviations, start_ns: int, primary: Array, captures: int, frozen: list[int]
    ) -> None:
        present = now.samples > 0
        self.values[-1, frozen] = 0
        self._count_oldest()
        self.trust = [self._trust(now.value, present & primary), *self.trust[: DEPTH - 1]]
        self.start_ns = [start_ns, *self.start_ns[: DEPTH - 1]]
        self.values[1:], self.weights[1:] = self.values[:-1], self.weights[:-1]
        self.values[0] = statistics.quantised(now.value * present)
        self.weights[0] = np.ceil(self._weights(now, present, captures) * _FULL_WEIGHT)
        self.noise[_SEEN] += present
        self.since_fit += 1
        young = present & (self.noise[_SEEN] <= min(captures - 2 + MIN_RUN, DEPTH))
        young[frozen] = False
        # The changes of the first captures are in the noise already.
        self.since_fit *= not young[WHOLE]
        if self.since_fit >= DEPTH:
            self._extend_noise(primary)
        if young.any() and len(self.trust) >= MIN_BASELINE:
            self._fit_noise(young, primary, captures)

    def _count_oldest(self) -> None:
        if len(self.trust) == DEPTH and self.trust[-1] == 1:
            series = np.flatnonzero(self.values[-1] >= BANDS[0] / QUANTUM)
            bands = np.searchsorted(BANDS, self.values[-1, series] * QUANTUM, "right") - 1
            self.older[bands, series] += 1

    def _weights(self, now: Deviations, present: Array, captures: int) -> Array:
        """A series counts for less while its baseline is young, or most of it is missing."""
        usual_ns = self.noise[_USUAL_NS]
        usual_ns += (now.compared_ns - usual_ns) * present * 0.1
        coverage = np.minimum(2 * now.compared_ns / np.maximum(usual_ns, 1e-9), 1)
        weights: Array = coverage * now.samples * (1 + 1 / captures) / (now.samples + 1)
        return np.minimum(weights, 1)

    def _trust(self, value: Array, kernels: Array) -> float:
        """A capture that repeats the one before it is no outlier, however far off it is."""
        kernels = kernels & (self.noise[_DF] >= MIN_KERNELS)
        sigma = self.noise[_SIGMA, kernels]
        if len(sigma) < MIN_KERNELS:
            return 1.0
        scale = MAD_TO_SIGMA * statistics.median(np.abs(value[kernels]) / sigma)
        if scale > OUTLIER_SCATTER:
            change = np.abs(value[kernels] - self.values[0, kernels] * QUANTUM)
            scale = min(scale, MAD_TO_SIGMA * statistics.median(change / sigma) / math.sqrt(2))
        return 1.0 if scale <= OUTLIER_SCATTER else 1 / scale**2

    def _deviations(self) -> Array:
        scaled = self.values * QUANTUM * np.sqrt(self.weights / _FULL_WEIGHT)
        return np.where(self.weights > 0, scaled, np.nan)

    def _fit_noise(self, young: Array, primary: Array, captures: int) -> None:
        """The newest captures are left out: they may be the start of what is to be found."""
        # A weight of 1 includes the error of a full baseline, which is not noise.
        found = statistics.scatter(self._deviations()[MIN_RUN:] / math.sqrt(1 + 1 / captures))
        self.noise[:_SEEN, young] = np.array(found)[:, young]
        self._moderate(primary)

    def _extend_noise(self, primary: Array) -> None:
        self.since_fit = 0
        deviations = self._deviations()
        found = statistics.scatter((deviations[:-1] - deviations[1:]) / math.sqrt(2))
        # Neighbouring changes share a capture, so each tells less than an independent one.
        self.noise[:_SEEN] += np.array(found, np.float32) * (2 / 3)
        # Old captures fade, so that the noise follows about the last 150.
        self.noise[:_SEEN] *= 150 / np.maximum(self.noise[_DF], 150)
        self._moderate(primary)

    def _moderate(self, primary: Array) -> None:
        squares, df = self.noise[_SQUARES], self.noise[_DF]
        self.noise[_SIGMA], self.noise[_SIGMA_DF] = statistics.moderated(squares, df, primary)
        own = math.sqrt(squares[WHOLE] / max(df[WHOLE], 1))
        self.noise[_SIGMA, WHOLE] = max(own, statistics.MIN_SIGMA)
        self.noise[_SIGMA_DF, WHOLE] = df[WHOLE]

    def suspects(self, now: Deviations, floor: float, z: float) -> list[int]:
        """Screen all series at once, so that the careful test is run on few or none."""
        latest = np.sort(self.values[:MIN_RUN], axis=0)
        # One outlier among the latest three neither hides a shift nor makes one.
        recent = (latest[1] >= floor / 3 / QUANTUM) | (self.weights[1] == 0)
        columns = np.flatnonzero(recent & (now.samples >= MIN_BASELINE))
        if not len(columns):
            return []
        sigma = self.noise[_SIGMA, columns]
        limit = np.maximum(latest[1, columns] * QUANTUM, floor) + 3 * sigma
        values = np.minimum(self.values[:, columns] * QUANTUM, limit)
        counts = np.cumsum(self.weights[:, columns] > 0, axis=0)
        means = np.cumsum(np.maximum(values, -floor), axis=0) / counts
        error = sigma * np.sqrt(1 / counts + 1 / now.samples[columns])
        likely = (means >= np.maximum(0.8 * floor, z * error)) & (counts >= MIN_RUN)
        return list(columns[likely.any(axis=0)].tolist())

    def run(self, series: int) -> Run:
        rows = zip(self.values[:, series].tolist(), self.weights[:, series].tolist(), self.trust)  # noqa: B905
        held = [(value * QUANTUM, w * trust / _FULL_WEIGHT) for value, w, trust in rows if w]
        return Run([value for value, _ in held], [weight for _, weight in held])

    def corrected_run(self, series: int, kernels: Array) -> tuple[Run, float]:
        """Return a kernel's run and sigma, without the error in what all kernels did together.

        That is a median over the `kernels`, which is noisy if they are few, and follows a
        slow kernel a little. As far as it is mere noise, it is better not taken off.
        """
        run, sigma, whole_sigma = self.run(series), self.sigma(series), self.sigma(WHOLE)
        if series == WHOLE or kernels.sum() < MIN_KERNELS:
            return run, sigma
        sampling = math.pi / 2 * statistics.median(self.noise[_SIGMA, kernels]) ** 2 / kernels.sum()
        together = self.values[:, WHOLE][self.weights[:, series] > 0] * QUANTUM
        together *= np.abs(together) <= 3 * whole_sigma
        latest = together[: DEPTH // 2]
        if not len(latest) or abs(latest.mean()) > 3 * whole_sigma / math.sqrt(len(latest)):
            return run, sigma
        part = min(sampling / whole_sigma**2, 1.0)
        values = (np.array(run.values) + part * together).tolist()
        return Run(values, run.weights), math.sqrt(sigma**2 + part * (1 - part) * sampling)

    def past(self, series: int, kernels: Array) -> Past:
        rows = np.flatnonzero(self.weights[:, series])
        core_sigma, outliers = self.sigma(series), np.zeros(len(rows), np.bool_)
        if series != WHOLE and kernels.sum() >= MIN_KERNELS:
            sigmas = np.maximum(self.noise[_SIGMA, kernels], statistics.MIN_SIGMA)
            core_sigma = min(core_sigma, statistics.median(sigmas))
            outliers = statistics.outlier_rows(np.abs(self._deviations()[rows][:, kernels]), sigmas)
        # A series' first two captures give no deviation.
        captures = int(self.noise[_SEEN, series]) + 2
        values = self.values[rows, series] * QUANTUM
        return Past(values, outliers, self.older[:, series], captures, core_sigma)

    def times_ns(self, series: int) -> list[int]:
        """The start of each capture of `run`."""
        weights = self.weights[: len(self.start_ns), series].tolist()
        return [time_ns for time_ns, weight in zip(self.start_ns, weights, strict=True) if weight]

    def sigma(self, series: int) -> float:
        return max(float(self.noise[_SIGMA, series]), statistics.MIN_SIGMA)

    def looks_shifted(self, series: int, effect: float) -> bool:
        """A weak test, for a GPU that is one capture behind the one that has just shown a shift."""
        last = self.run(series).values[:2] if series < self.values.shape[1] else []
        return len(last) == 2 and min(last) > effect / 3 and sum(last) / 2 > 2 * self.sigma(series)

    def sigmas(self) -> Array:
        return np.where(self.noise[_DF] > 0, self.noise[_SIGMA], np.nan)

    def noise_of(self, series: int, sigma: float, samples: float, spread: float) -> Noise:
        """`spread` is the doubt about a baseline that was learnt on another GPU."""
        spikes, counts = self.noise[_SPIKES], self.noise[_DF] + self.noise[_SPIKES]
        rate = spikes[1:].sum() / max(counts[1:].sum(), 1)
        if spikes[series] >= 2:
            rate = max(rate, spikes[series] / counts[series])
        fixed_variance = sigma**2 / max(samples, 1) + spread**2
        return Noise(sigma, float(self.noise[_SIGMA_DF, series]), fixed_variance, float(rate))

    def latest(self) -> Array:
        """Each series' median over the latest five captures, or NaN."""
        values = np.where(self.weights[:5] > 0, self.values[:5] * QUANTUM, np.nan)
        return statistics.column_medians(values)
