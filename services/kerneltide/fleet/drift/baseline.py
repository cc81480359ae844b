"""One GPU's normal time for each signature, and how far a window is from it.

Assumptions: a signature is always the same work, but the mix of signatures may change.

Method: a signature's baseline is its mean time in its first captures, and is then fixed, so that
creep shows. A series deviates by the mean ratio of its signatures, with fixed weights. The median
of all kernels' deviations is taken off each of them, and becomes the series WHOLE.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.drift.signatures import WHOLE, Observation
from kerneltide.fleet.drift.statistics import MIN_KERNELS, QUANTUM, median, quantised, robust_means


class Deviations(NamedTuple):
    """By series. A kernel's `value` leaves out what all kernels did together, which is WHOLE's."""

    seen: Observation
    value: Array
    #: The captures behind its baseline; 0 where it is absent or has none.
    samples: Array
    #: Its time in this window, and the baseline's time for the signatures that were compared.
    time_ns: Array
    compared_ns: Array
    #: What all kernels did together, before WHOLE's own baseline is taken off.
    common: float


def zeros(dtype: type[np.generic], *shape: int) -> Array:
    return np.zeros(shape or 0, dtype)


def widened(array: Array, size: int) -> Array:
    """Pad the last axis with zeros."""
    if array.shape[-1] >= size:
        return array
    wider = np.zeros((*array.shape[:-1], size), array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider


class Baseline(msgspec.Struct):
    """By signature."""

    log_ns: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.float32))
    #: Mean time per window: the fixed weight of the signature within its series.
    weight_ns: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.float32))
    count: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.uint8))
    #: One row for each sample so far; dropped when no signature is still learning.
    samples: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.int16, 0, 0))

    def widen(self, size: int) -> None:
        if len(self.count) < size:
            self.log_ns, self.weight_ns = widened(self.log_ns, size), widened(self.weight_ns, size)
            self.count = widened(self.count, size)

    def keep(self, signatures: Array, size: int) -> None:
        self.widen(size)
        self.log_ns, self.weight_ns = self.log_ns[signatures], self.weight_ns[signatures]
        self.count = self.count[signatures]
        self.samples = widened(self.samples, size)[:, signatures]

    def compare(self, seen: Observation, primary: Array) -> Deviations:
        layout, size = seen.layout, len(primary)
        count = self.count[layout.signatures]
        # A signature with few samples counts for less, and one with a single sample not at all.
        weight_ns = self.weight_ns[layout.signatures] * (count >= 2)
        weight = weight_ns * count
        ratio = np.exp(seen.log_ns - self.log_ns[layout.signatures])
        compared_ns = np.bincount(layout.series, weight_ns, size)
        total_weight = np.bincount(layout.series, weight, size)
        present = total_weight > 0
        value = np.ones(size)
        np.divide(
            np.bincount(layout.series, weight * ratio, size), total_weight, value, where=present
        )
        value = np.log(value)
        samples = total_weight / np.maximum(compared_ns, 1e-9)
        counted = layout.own_time | ~primary[layout.series]
        time_ns = np.bincount(layout.series, seen.time_ns * counted, size)
        time_ns[WHOLE] = compared_ns[WHOLE] = time_ns @ primary
        # The tiniest kernels are the most erratic, so they are left out of the median.
        kernels = value[present & primary & (time_ns >= 0.0002 * time_ns[WHOLE])]
        common = usual = float(self.log_ns[WHOLE])
        if len(kernels) >= MIN_KERNELS:
            common = median(kernels)
            samples[WHOLE] = self.count[WHOLE] * (self.count[WHOLE] >= 2)
        value -= common
        value[WHOLE] = common - usual
        return Deviations(seen, value, samples, time_ns, compared_ns, common)

    def learn(self, now: Deviations, frozen: list[int], captures: int) -> None:
        """Add a sample to each signature that needs one, apart from the `frozen` series'."""
        seen, layout, common = now.seen, now.seen.layout, now.common
        learning = self.count[layout.signatures] < captures
        if self.count[WHOLE] >= captures and not learning.any():
            if self.samples.size and not ((self.count > 0) & (self.count < captures)).any():
                self.samples = zeros(np.int16, 0, 0)
            return
        if frozen:
            learning &= ~np.isin(layout.series, frozen)
        signatures = layout.signatures[learning]
        log_ns, time_ns = seen.log_ns[learning] - common, seen.time_ns[learning]
        if self.count[WHOLE] < captures and WHOLE not in frozen:
            signatures = np.append(signatures, WHOLE)
            log_ns, time_ns = np.append(log_ns, common), np.append(time_ns, 0)
        if len(signatures):
            self._add(signatures, log_ns, time_ns)

    def _add(self, signatures: Array, log_ns: Array, time_ns: Array) -> None:
        held, size = len(self.samples), len(self.count)
        if not held:
            # The samples are gone if `baseline_captures` was raised after they had sufficed.
            held = int(self.count[signatures].max())
            self.samples = np.tile(quantised(self.log_ns), (held, 1))
        count = self.count[signatures] + np.uint8(1)
        rows = int(count.max())
        self.samples = widened(self.samples, size)
        if rows > held:
            more = np.tile(quantised(self.log_ns), (rows - held, 1))
            self.samples = np.concatenate([self.samples, more])
        self.samples[count - 1, signatures] = quantised(log_ns)
        self.count[signatures] = count
        self.weight_ns[signatures] += (time_ns - self.weight_ns[signatures]) / count
        taken = np.arange(rows)[:, None] < count
        block = self.samples[:rows, signatures] * np.float32(QUANTUM)
        self.log_ns[signatures] = robust_means(np.where(taken, block, np.float32("nan")))
