"""Decides from one series of deviations whether it has shifted, since when, and if it is back."""

import math
from statistics import fmean, median
from typing import NamedTuple

from kerneltide.fleet.detectors.statistics import SPIKE, z_for, z_of_t

#: The runs of latest captures that are tested: short for steps, long for small shifts and creep.
SPANS = (3, 4, 6, 8, 10, 12, 16, 24)
MIN_RUN = SPANS[0]
#: Spans share one chance of a false alert. Most of it goes to this one, where small shifts are
#: found; a shift that a short span can find at all clears a higher bar with ease.
_FAVOURED_SPAN = 12
_Z_PER_CAPTURE_LESS, _Z_FOR_LONGER = 0.075, 0.35
_SHORT_SPAN = 6
_MAX_RUN = 12
_TRUSTED_WEIGHT = 0.25
_OUTLYING_SIGMAS = 3.5
_RECOVERY_Z = 4
_LEVEL_SPAN = 12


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


class Shift(NamedTuple):
    effect: float
    z: float
    #: How many of the latest captures show it.
    captures: int


def find_shift(
    run: Run, noise: Noise, floor: float, chance: float, min_run: int = MIN_RUN
) -> Shift | None:
    """Look for a shift of `floor` or more, with this chance per capture of finding a false one."""
    best = None
    for span in sorted({min(span, len(run.values)) for span in SPANS}):
        if span < min_run:
            continue
        effect, weight = _mean(run, span, noise.sigma)
        if effect < floor:
            continue
        error = math.sqrt(noise.sigma**2 / weight + noise.fixed_variance)
        z = z_of_t(effect / error, noise.df)
        is_best = z >= _bar(span, chance) and (best is None or z > best.z)
        if is_best and _sustained(run, span, effect, noise, chance, min_run):
            best = Shift(effect, z, span)
    if best is None:
        return None
    captures = _onset(run, best.effect, min_run)
    return Shift(max(level(run, captures, noise.sigma), floor), best.z, captures)


def _bar(span: int, chance: float) -> float:
    shorter = _FAVOURED_SPAN - span
    return z_for(chance) + (_Z_PER_CAPTURE_LESS * shorter if shorter >= 0 else _Z_FOR_LONGER)


def level(run: Run, captures: int, sigma: float) -> float:
    """The present size of a shift that began so many captures ago."""
    return _mean(run, min(captures, _LEVEL_SPAN, len(run.values)), sigma)[0]


def has_recovered(run: Run, noise: Noise, floor: float, effect: float, captures: int) -> bool:
    """It must be clearly below what it was, or have stayed low for long, so as not to flap."""
    for span in SPANS:
        if span > min(captures, len(run.values)):
            break
        if max(run.values[:MIN_RUN]) > effect / 2 and span < _LEVEL_SPAN:
            continue
        mean, weight = _mean(run, span, noise.sigma)
        clearly = (effect - mean) * math.sqrt(weight) >= _RECOVERY_Z * noise.sigma
        if mean < floor * 2 / 3 and (clearly or span >= _LEVEL_SPAN):
            return True
    return False


def _mean(run: Run, span: int, sigma: float) -> tuple[float, float]:
    """The weighted mean of the latest values without their outliers, and its weight."""
    pairs = list(zip(run.values[:span], run.weights[:span], strict=True))
    trusted = [value for value, weight in pairs if weight >= _TRUSTED_WEIGHT] or run.values[:span]
    centre = sorted(trusted)[(len(trusted) - 1) // 2]
    limit = max(_OUTLYING_SIGMAS * sigma, abs(centre) / 2)
    kept = [(value, weight) for value, weight in pairs if abs(value - centre) <= limit]
    total = sum(weight for _, weight in kept)
    return sum(value * weight for value, weight in kept) / total, total


def _sustained(
    run: Run, span: int, effect: float, noise: Noise, chance: float, min_run: int
) -> bool:
    """Tell a shift from a few outlier captures, and from one that is already over."""
    pairs = zip(run.values[:span], run.weights[:span], strict=True)
    trusted = [value for value, weight in pairs if weight >= _TRUSTED_WEIGHT]
    low = effect / 3 if span <= _SHORT_SPAN else min(effect / 3, effect - 2 * noise.sigma)
    if len(trusted) < min(2, min_run) or trusted[0] < low:
        return False
    if sorted(trusted)[len(trusted) // 5] < low or median(trusted[:MIN_RUN]) < low:
        return False
    if effect < SPIKE or noise.spike_rate <= 0:
        return True
    # It is the size of a spike, so it must last longer than spikes do by chance.
    needed = math.ceil(math.log(chance) / math.log(min(noise.spike_rate, 0.5)))
    needed = min(needed, _MAX_RUN)
    return len(run.values) >= needed and min(run.values[:needed]) >= low


def _onset(run: Run, effect: float, min_run: int) -> int:
    """Count back to the most likely first capture of the shift."""
    gain, best, captures = 0.0, -math.inf, min_run
    for count, (value, weight) in enumerate(zip(run.values, run.weights, strict=True), 1):
        gain += weight * (min(max(value, -effect), effect) - effect / 2)
        if count >= min_run and gain > best:
            best, captures = gain, count
    return captures


def looks_shifted(run: Run, sigma: float, effect: float) -> bool:
    """A weak test, for GPUs that are one capture behind the one that has just shown a shift."""
    latest = run.values[:2]
    return len(latest) == 2 and min(latest) > effect / 3 and fmean(latest) > 2 * sigma
