"""Group-by for columns."""

import numpy as np

from kerneltide.columns.scans import NO_ROWS, run_starts, unique, where
from kerneltide.columns.table import Array, is_constant


class Groups:
    """Rows grouped by equal keys. Groups are in key order, and their rows in the given order."""

    def __init__(self, *keys: Array) -> None:
        rows = len(keys[0])
        key = _combined(keys) if rows else NO_ROWS
        self.order = key.argsort(kind="stable")
        self.starts = where(run_starts(key.take(self.order)))
        #: Each group's first row, from which to read its keys.
        self.first = self.order.take(self.starts)
        self.counts = np.concatenate((self.starts[1:], (rows,))) - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    def of_row(self) -> Array:
        group = np.empty(len(self.order), np.int64)
        group[self.order] = np.arange(len(self)).repeat(self.counts)
        return group

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values.take(self.order), self.starts, dtype=np.int64)

    def min(self, values: Array) -> Array:
        return np.minimum.reduceat(values.take(self.order), self.starts)

    def max(self, values: Array) -> Array:
        return np.maximum.reduceat(values.take(self.order), self.starts)

    def median(self, values: Array) -> Array:
        """The median of non-negative integers, rounded down."""
        if not len(self):
            return values[:0]
        bits = int(values.max()).bit_length()
        if bits + len(self).bit_length() < 63:
            ranked = np.sort(self.of_row() << bits | values) & (1 << bits) - 1
        else:
            ranked = values[np.lexsort((values, self.of_row()))]
        low = ranked[self.starts + (self.counts - 1) // 2]
        median: Array = low + (ranked[self.starts + self.counts // 2] - low) // 2
        return median


def _combined(keys: tuple[Array, ...]) -> Array:
    """Pack the keys into one integer that sorts as they do."""
    combined: Array = np.zeros(len(keys[0]), np.int64)
    size = 1
    for key in keys:
        if is_constant(key):
            continue
        # On a small column these take a fraction of the time of `min` and `max`.
        low, high = int(key.item(key.argmin())), int(key.item(key.argmax()))
        if low == high:
            continue
        if size * (high - low + 1) >= 2**63:
            distinct, combined = np.unique(combined, return_inverse=True)
            values, key = np.unique(key, return_inverse=True)
            size, low, high = len(distinct), 0, len(values) - 1
        offset = np.subtract(key, low, dtype=np.int64)
        combined = offset if size == 1 else combined * (high - low + 1) + offset
        size *= high - low + 1
    # NumPy sorts 16-bit keys by radix, in linear time.
    return combined.astype(np.uint16) if size <= 2**16 else combined


def lookup(column: Array, rows: Array, missing: int) -> Array:
    """Read `column` at `rows`, where a row of -1 gives `missing`."""
    if not len(column):
        return np.full(len(rows), missing, column.dtype)
    found = column[rows]
    found[rows < 0] = missing
    return found


def distinct(column: Array) -> list[int]:
    """The values of a column that has few, such as devices, in order."""
    if not len(column) or is_constant(column) or not np.count_nonzero(column != column[0]):
        return list(column[:1].tolist())
    return list(unique(column).tolist())
