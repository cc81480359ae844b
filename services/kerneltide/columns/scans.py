"""Array steps that several parts of the replay share."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kerneltide.columns.table import Array

Ints = NDArray[np.int64]

#: Earlier than any time, and far enough from overflow to add times to.
NEVER = -(2**62)
NO_ROWS: Array = np.zeros(0, np.int64)


def where(mask: Array) -> Array:
    """`np.flatnonzero` without its overhead, which adds up over thousands of small windows."""
    return mask.nonzero()[0]


def run_starts(*keys: Array) -> Array:
    """Mark each row in which any key differs from the row before."""
    starts = np.empty(len(keys[0]), np.bool_)
    starts[:1] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=starts[1:])
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_ends(*keys: Array) -> Array:
    """Mark each row in which any key differs from the row after."""
    ends = np.ones(len(keys[0]), np.bool_)
    ends[:-1] = run_starts(*keys)[1:]
    return ends


def shifted(values: Array, first: int) -> Array:
    """Give each row the value of the row before."""
    result = np.empty_like(values)
    result[:1] = first
    result[1:] = values[:-1]
    return result


def running_max(values: Array, firsts: Array) -> Array:
    """A running maximum that starts afresh at each of the rows `firsts`."""
    result = np.empty_like(values)
    for first, stop in pairwise([*firsts.tolist(), len(values)]):
        np.maximum.accumulate(values[first:stop], out=result[first:stop])
    return result


def expand_ranges(firsts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the rows of all ranges, one range after another, and the range of each."""
    lengths = stops - firsts
    owner = np.arange(len(firsts)).repeat(lengths)
    return np.arange(len(owner)) + (stops - lengths.cumsum())[owner], owner


def spread(values: Array, firsts: Array, size: int) -> Array:
    """Give each of `size` rows the value of its run. Runs begin at `firsts`, the first at row 0."""
    lengths = np.empty(len(firsts), np.intp)
    lengths[:-1], lengths[-1] = firsts[1:], size
    return values.repeat(lengths - firsts)


def covered_rows(firsts: Array, stops: Array) -> Array:
    """The rows that lie in any of the ranges, each once however deep the ranges nest."""
    order = firsts.argsort(kind="stable")
    stops = np.maximum.accumulate(stops[order])
    return expand_ranges(np.maximum(firsts[order], shifted(stops, 0)), stops)[0]


def sum_by(keys: Array, values: Array, size: int) -> Array:
    """Sum in integers; `np.bincount` would round through floats."""
    totals = np.zeros(size, np.int64)
    np.add.at(totals, keys, values)
    return totals


def groups(keys: Array) -> tuple[Array, Array]:
    """Return the distinct non-negative keys in order, and each row's place among them."""
    if len(keys) > 256 and (size := int(keys.max()) + 1) <= 4 * len(keys):
        keys, used = keys.astype(np.intp, copy=False), np.zeros(size, np.bool_)
        used[keys] = True
        return where(used), (used.cumsum() - 1)[keys]
    distinct = unique(keys)
    return distinct, distinct.searchsorted(keys)


def unique(values: Array) -> Array:
    """As `np.unique`, whose first call imports `numpy.ma`. That is a twentieth of an analysis."""
    ordered = np.sort(values)
    distinct: Array = ordered[run_starts(ordered)]
    return distinct


def among(values: Array, known: Array) -> Array:
    """As `np.isin`, which calls `np.unique`."""
    ordered = np.sort(known)
    found: Array = ordered.searchsorted(values) < ordered.searchsorted(values, "right")
    return found


def order_by_code(codes: Array, size: int) -> Array:
    """A stable sort by codes below `size`; NumPy sorts 16-bit keys in linear time."""
    return (codes.astype(np.uint16) if size <= 2**16 else codes).argsort(kind="stable")


def quantile(values: Array, share: float) -> int:
    """The value that `share` of the rest lie below. Never between two values."""
    at = int(share * (len(values) - 1))
    return int(np.partition(values, at)[at])


def among_rows(rows: Array, chosen: Array, size: int) -> Array:
    """`np.isin` for rows of a table of `size` rows, at a tenth of its cost. -1 is in nothing."""
    marked = np.zeros(size + 1, np.bool_)
    marked[chosen] = True
    marked[-1] = False
    return marked.take(rows)
