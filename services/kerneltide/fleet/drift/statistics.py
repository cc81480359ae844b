"""Robust estimates, column by column. NaN is a missing value."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from kerneltide.columns.table import Array

#: Stored logarithms are 16-bit multiples of this, about 0.1%.
QUANTUM = 1 / 1024
#: For normal noise, the standard deviation (sigma) over the median absolute deviation.
MAD_TO_SIGMA = 1.4826
#: No series is taken to be steadier than this, however steady it has been.
MIN_SIGMA = 0.004
#: A lone deviation above this is a spike, and not part of the noise.
SPIKE = 0.10
#: Normal noise goes past this many sigmas about once in 150,000 values.
OUTLIER_SIGMAS = 4.5
#: A capture is an outlier if its kernels scatter this many times as widely as usual.
OUTLIER_SCATTER = 2.0
#: With fewer kernels than this, what they do together cannot be told from what each does.
MIN_KERNELS = 5


def quantised(values: Array) -> Array:
    return np.rint(np.maximum(np.minimum(values / QUANTUM, 32_767), -32_767)).astype(np.int16)


def median(values: Array) -> float:
    """Several times quicker than NumPy's on a short array."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def column_medians(values: Array, low: bool = False) -> Array:
    """With `low`, the lower of the two middle values. A column of NaN gives NaN."""
    ordered = np.sort(values, axis=0)
    counts = np.count_nonzero(values == values, axis=0)
    columns = np.arange(values.shape[1])
    lower = ordered[np.maximum(counts - 1, 0) // 2, columns]
    result: Array = lower if low else (lower + ordered[counts // 2, columns]) / 2
    return result


def robust_means(values: Array) -> Array:
    """The mean of each column without its outliers, which is steadier than the median."""
    distance = np.abs(values - column_medians(values))
    # A few samples can agree by luck, so nothing within 7% counts as an outlier.
    limit = np.maximum(OUTLIER_SIGMAS * MAD_TO_SIGMA * column_medians(distance), 0.07)
    kept = distance <= limit
    means: Array = np.where(kept, values, 0).sum(axis=0) / kept.sum(axis=0)
    return means


def outlier_rows(size: Array, sigma: Array) -> Array:
    is_outlier: Array = MAD_TO_SIGMA * column_medians((size / sigma).T) > OUTLIER_SCATTER
    return is_outlier


def scatter(deviations: Array) -> tuple[Array, Array, Array]:
    """Return each column's sum of squares, the number of values in it, and its number of spikes.

    Spikes and outlier captures are left out of the sum if they are rare, meaning under 15%.
    Common ones stay in: a kernel that is often 6% slower is simply noisy.
    """
    size = np.abs(deviations)
    sigma = np.maximum(MAD_TO_SIGMA * column_medians(size), MIN_SIGMA)
    rare = 0.15 * np.count_nonzero(size == size, axis=0)
    if size.shape[1] >= MIN_KERNELS:
        outliers = outlier_rows(size, sigma)
        if np.count_nonzero(outliers) <= rare.max() + 1:
            size = np.where(outliers[:, None], np.nan, size)
    limit = np.maximum(OUTLIER_SIGMAS * sigma, SPIKE)
    limit = np.where(np.count_nonzero(size > limit, axis=0) <= rare + 1, limit, np.inf)
    kept = size <= limit
    spikes = (size > limit) & (deviations > 0)
    return np.where(kept, size * size, 0).sum(axis=0), kept.sum(axis=0), spikes.sum(axis=0)


def moderated(squares: Array, df: Array, pooled: Array) -> tuple[Array, Array]:
    """Return each series' sigma and its degrees of freedom, after borrowing from the others.

    Twenty captures give a poor sigma, but the kernels in `pooled` mostly have a like one. So a
    series whose variance could be the common one (p above 0.001) is moved towards that. The common
    one counts as 100 captures if four in five of the series fit it, and otherwise as 5.
    """
    own_df = np.maximum(df, 1.0)
    variance = np.maximum(squares / own_df, MIN_SIGMA**2)
    pooled = pooled & (df >= 3)
    if np.count_nonzero(pooled) < 4:
        return np.sqrt(variance), df
    # The cube root of a chi-squared variable is nearly normal (Wilson and Hilferty).
    spread = 2 / (9 * own_df)
    common = median((variance / (1 - spread) ** 3)[pooled])
    z = (np.cbrt(variance / common) - (1 - spread)) / np.sqrt(spread)
    alike = np.abs(z) <= 3.3
    lenders = pooled & alike
    if not lenders.any():
        return np.sqrt(variance), df
    common = float(np.average(variance[lenders], weights=df[lenders]))
    most = np.count_nonzero(lenders) >= 0.8 * np.count_nonzero(pooled)
    lent = min(100.0 if most else 5.0, float(df[lenders].sum()) / 2)
    prior_df = alike * lent
    return np.sqrt((variance * own_df + common * prior_df) / (own_df + prior_df)), df + prior_df


def z_of_t(t: float, df: float) -> float:
    """The normal deviate that is as unlikely as Student's `t`."""
    if t <= 0 or df < 2:
        return 0.0
    return (df - 2 / 3 + 0.1 / df) * math.sqrt(math.log1p(t * t / df) / (df - 5 / 6))


@lru_cache(4_096)
def z_for(p_value: float) -> float:
    """The normal deviate that is exceeded with this probability."""
    return -NormalDist().inv_cdf(min(max(p_value, 1e-300), 0.5))
