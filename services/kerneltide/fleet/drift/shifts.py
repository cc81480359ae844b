"""Decides from one series of deviations whether it has shifted, since when, and if it is back.

Assumptions: captures are independent. Their noise is about normal, apart from rare spikes.

Method: take the mean of the latest 3, 4, ... 24 deviations without their outliers, and apply
Student's t-test to each. Short spans find large steps soon, and long ones find small steps and
creep. A shift counts only if it is still there in the newest captures, and has lasted longer than
spikes do by chance. Its onset is the change point that fits best.
"""

import math
from statistics import median, median_low
from typing import NamedTuple

from kerneltide.fleet.drift.statistics import SPIKE, z_for, z_of_t
from kerneltide.fleet.stored import Key

#: Three captures outvote one outlier. Twelve show a 5% step under 2% noise, and nothing has to
#: last longer than that to be believed.
MIN_RUN, LONG_RUN = 3, 12
SPANS = (MIN_RUN, 4, 6, 8, 10, LONG_RUN, 16, 24)
#: A capture with less weight counts towards a mean, but cannot decide a median.
_TRUSTED_WEIGHT = 0.25


class Noise(NamedTuple):
    """`sigma` is that of one capture of weight 1; `fixed_variance` is shared by all captures."""

    sigma: float
    df: float
    fixed_variance: float
    spike_rate: float


class Run(NamedTuple):
    """A series' deviations with their weights, the newest first."""

    values: list[float]
    weights: list[float]

    def trusted(self, span: int) -> list[float]:
        pairs = zip(self.values[:span], self.weights, strict=False)
        return [value for value, weight in pairs if weight >= _TRUSTED_WEIGHT]


class Test(NamedTuple):
    """One series of one GPU. It has `share` of the GPU's time; shifts under `floor` are ignored."""

    key: Key
    run: Run
    times_ns: list[int]
    noise: Noise
    floor: float
    share: float

    def points(self) -> list[tuple[int, float]]:
        """Each capture's start and ratio, the oldest first."""
        pairs = zip(self.times_ns, self.run.values, strict=False)
        return [(time_ns, round(math.exp(value), 4)) for time_ns, value in pairs][::-1]


class Shift(NamedTuple):
    effect: float
    #: How many of the latest captures show it.
    captures: int


def find_shift(test: Test, p_value: float, min_run: int = MIN_RUN) -> Shift | None:
    """Look for a shift, with the probability `p_value` of finding a false one."""
    run, noise, found = test.run, test.noise, []
    for span in sorted({min(span, len(run.values)) for span in SPANS}):
        if span < min_run:
            continue
        effect, weight = _mean(run, span, noise.sigma)
        error = math.sqrt(noise.sigma**2 / weight + noise.fixed_variance)
        z = z_of_t(effect / error, noise.df)
        # The spans share one p-value. LONG_RUN, where small shifts are found, gets most of it.
        needed = z_for(p_value) + (0.075 * (LONG_RUN - span) if span <= LONG_RUN else 0.35)
        if effect >= test.floor and z >= needed and _lasts(test, span, effect, p_value, min_run):
            found.append((z, effect))
    if not found:
        return None
    captures = _onset(run, max(found, key=lambda pair: pair[0])[1], min_run)
    return Shift(max(level(run, captures, noise.sigma), test.floor), captures)


def level(run: Run, captures: int, sigma: float) -> float:
    """The present size of a shift that began so many captures ago."""
    return _mean(run, min(captures, LONG_RUN, len(run.values)), sigma)[0]


def has_recovered(test: Test, effect: float, captures: int) -> bool:
    """It must be 4 sigmas below what it was, or have stayed low for long, so as not to flap."""
    run, noise = test.run, test.noise
    for span in SPANS:
        if span > min(captures, len(run.values)):
            break
        if max(run.values[:MIN_RUN]) > effect / 2 and span < LONG_RUN:
            continue
        mean, weight = _mean(run, span, noise.sigma)
        clearly = (effect - mean) * math.sqrt(weight) >= 4 * noise.sigma
        if mean < test.floor * 2 / 3 and (clearly or span >= LONG_RUN):
            return True
    return False


def _mean(run: Run, span: int, sigma: float) -> tuple[float, float]:
    """The weighted mean of the latest values without their outliers, and its weight."""
    centre = median_low(run.trusted(span) or run.values[:span])
    limit = max(3.5 * sigma, abs(centre) / 2)
    pairs = zip(run.values[:span], run.weights, strict=False)
    kept = [(value, weight) for value, weight in pairs if abs(value - centre) <= limit]
    total = sum(weight for _, weight in kept)
    return sum(value * weight for value, weight in kept) / total, total


def _lasts(test: Test, span: int, effect: float, p_value: float, min_run: int) -> bool:
    """Tell a shift from a few outlier captures, and from one that is already over."""
    run, noise, trusted = test.run, test.noise, test.run.trusted(span)
    # A long span finds shifts so small that noise takes single captures below a third of them.
    low = effect / 3 if span <= LONG_RUN / 2 else min(effect / 3, effect - 2 * noise.sigma)
    if len(trusted) < min(2, min_run) or trusted[0] < low:
        return False
    if sorted(trusted)[len(trusted) // 5] < low or median(trusted[:MIN_RUN]) < low:
        return False
    if effect < SPIKE or noise.spike_rate <= 0:
        return True
    # It is the size of a spike, so it must last longer than spikes do by chance.
    needed = unlikely_run(noise.spike_rate, p_value)
    return len(run.values) >= needed and min(run.values[:needed]) >= low


def unlikely_run(rate: float, p_value: float) -> int:
    """How many times in a row something of this rate must happen to be no accident."""
    return min(math.ceil(math.log(p_value) / math.log(min(rate, 0.5))), LONG_RUN)


def _onset(run: Run, effect: float, min_run: int) -> int:
    """Count back to the most likely first capture of the shift."""
    gain, best, captures = 0.0, -math.inf, min_run
    for count, (value, weight) in enumerate(zip(run.values, run.weights, strict=True), 1):
        gain += weight * (min(max(value, -effect), effect) - effect / 2)
        if count >= min_run and gain > best:
            best, captures = gain, count
    return captures
