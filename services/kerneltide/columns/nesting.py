"""Finds the span that encloses each row, without a loop over rows."""

import numpy as np

from kerneltide.columns.table import Array, constant

# Climbing settles real traces in a few rounds. What is left after this many is nested very
# deeply, and goes to a search whose cost does not depend on depth.
_CLIMBS = 24
# A pass over the rows for each span beats climbing up to about this many, as with steps.
_FEW_SPANS = 10
# Many rows climb in parts, since climbing takes several times the memory of its rows.
_PARTS, _LEAST_PART_ROWS = 8, 1 << 17
_ENDLESS_NS = np.array([2**63 - 1])
_NO_ROW = np.array([-1], np.int32)


def innermost(is_span: Array, end_ns: Array, until_ns: Array | None = None) -> Array:
    """For each row, the last earlier span that ends at or after the row's `until_ns`, or -1.

    Rows are in time order, so that span is the innermost to enclose the row. `until_ns` is the
    row's own end unless given.
    """
    (spans,) = is_span.nonzero()
    if not len(spans):
        return constant(-1, len(end_ns), np.int32)
    if len(spans) <= _FEW_SPANS:
        return _painted(spans, end_ns, end_ns if until_ns is None else until_ns)
    # Spans count from 1. Span 0 stands for none, and encloses everything.
    ends = np.concatenate((_ENDLESS_NS, end_ns.take(spans)))
    parent = np.arange(-1, len(spans))
    parent[0] = 0
    parent[2:] *= np.maximum.accumulate(ends[1:-1]) >= ends[2:]
    _climb(parent, ends, parent, ends)

    previous = _spans_so_far(is_span, spans)
    if until_ns is None:
        until_ns = end_ns
        previous[spans] = parent[1:]
    else:
        previous[spans] -= 1
    _climb(previous, until_ns, parent, ends)
    del parent, ends
    return np.concatenate((_NO_ROW, spans.astype(np.int32))).take(previous)


class Threads:
    """Answers `innermost` within each thread."""

    def __init__(self, thread: Array, end_ns: Array) -> None:
        self._end_ns = end_ns
        self._order: Array | None = None
        if len(thread) and np.count_nonzero(thread != thread[0]):
            # NumPy sorts 16-bit keys by radix, in linear time.
            keys = thread.astype(np.uint16) if thread.item(thread.argmax()) < 2**16 else thread
            self._order = order = keys.argsort(kind="stable")
            self._end_ns = end_ns.take(order)
            self._rows = np.concatenate((order.astype(np.int32), _NO_ROW))
            keys = keys.take(order)
            bounds = np.concatenate(((0,), (keys[1:] != keys[:-1]).nonzero()[0] + 1, (len(keys),)))
            self._thread_starts = bounds[:-1].astype(np.int32).repeat(bounds[1:] - bounds[:-1])

    def innermost(self, is_span: Array, until_ns: Array | None = None) -> Array:
        order = self._order
        if order is None or not np.count_nonzero(is_span):
            return innermost(is_span, self._end_ns, until_ns)
        until_ns = None if until_ns is None else until_ns.take(order)
        found = innermost(is_span.take(order), self._end_ns, until_ns)
        np.copyto(found, _NO_ROW, where=found < self._thread_starts)
        rows = np.empty(len(order), np.int32)
        rows[order] = self._rows.take(found)
        return rows


def _painted(spans: Array, end_ns: Array, until_ns: Array) -> Array:
    """Let each span in turn claim the later rows that it reaches."""
    found = np.full(len(end_ns), -1, np.int32)
    for span in spans.tolist():
        np.copyto(found[span + 1 :], span, where=until_ns[span + 1 :] <= end_ns[span])
    return found


def _spans_so_far(is_span: Array, spans: Array) -> Array:
    if 8 * len(spans) > len(is_span):
        counts = is_span.astype(np.intp)
        return counts.cumsum(out=counts)
    bounds = np.concatenate(((0,), spans, (len(is_span),)))
    return np.arange(len(spans) + 1).repeat(bounds[1:] - bounds[:-1])


def _climb(at: Array, until_ns: Array, parent: Array, ends: Array) -> None:
    """Move each entry of `at` back to the last span at or before it that ends late enough.

    `parent` may be `at` itself: entries then jump over what others have already ruled out.
    """
    size = max(_LEAST_PART_ROWS, len(at) // _PARTS + 1)
    for first in range(0, len(at), size):
        _climb_part(at[first : first + size], until_ns[first : first + size], parent, ends)


def _climb_part(at: Array, until_ns: Array, parent: Array, ends: Array) -> None:
    (short,) = (ends.take(at) < until_ns).nonzero()
    higher, until_ns = at.take(short), until_ns.take(short)
    for _ in range(_CLIMBS):
        if not len(short):
            return
        at[short] = higher = parent.take(higher)
        (still,) = (ends.take(higher) < until_ns).nonzero()
        short, higher, until_ns = short.take(still), higher.take(still), until_ns.take(still)
    at[short] = _search_back(ends, higher, until_ns)


def _search_back(ends: Array, at: Array, until_ns: Array) -> Array:
    """Do what `_climb` does through a tree of maxima. Each search must have an answer."""
    levels = [ends]
    while len(level := levels[-1]) > 1:
        levels.append(np.maximum(level[: len(level) - 1 : 2], level[1::2]))
    bound = at.astype(np.int64) + 1
    found_at = np.full(len(at), -1)
    for height, level in enumerate(levels):
        looking = (found_at < 0) & (bound >> height & 1).astype(np.bool_)
        holds = level.take((bound >> height) - 1, mode="clip") >= until_ns
        found_at[looking & holds] = height
        bound[looking & ~holds] -= 1 << height
    for height, level in reversed(list(enumerate(levels))):
        holds = level.take((bound >> height) - 1, mode="clip") >= until_ns
        bound[(found_at > height) & ~holds] -= 1 << height
    return bound - 1
