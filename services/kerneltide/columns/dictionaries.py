"""Works on the sorted tuples of strings that text columns index."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_Result = TypeVar("_Result")

_REMEMBERED = 64
_REMEMBERED_BYTES = 128 * 1024
_WORD_OVERHEAD_BYTES = 64


def merged(*dictionaries: Sequence[str]) -> tuple[tuple[str, ...], list[NDArray[np.int32]]]:
    """Return the distinct words in order, and each dictionary's positions among them."""
    bounds = [0, *accumulate(map(len, dictionaries))]
    words = np.fromiter(chain(*dictionaries), object, bounds[-1])
    # A stable sort merges runs that are in order already, faster than long names are hashed.
    order = words.argsort(kind="stable")
    words = words.take(order)
    is_new = np.ones(len(words), np.bool_)
    np.not_equal(words[1:], words[:-1], out=is_new[1:])
    codes = np.empty(len(words), np.int32)
    codes[order] = is_new.cumsum() - 1
    return tuple(words[is_new].tolist()), [codes[first:stop] for first, stop in pairwise(bounds)]


def remembering(work: Callable[..., _Result]) -> Callable[..., _Result]:
    """Keep the last results of `work` on small dictionaries, each given as a tuple or as bytes.

    A job's kernels have the same long names in every capture, and on every rank.
    """
    cached = lru_cache(_REMEMBERED)(work)

    def remembered(*given: Any) -> _Result:
        return cached(*given) if sum(map(_nbytes, given)) <= _REMEMBERED_BYTES else work(*given)

    return remembered


def _nbytes(dictionary: tuple[str, ...] | bytes) -> int:
    if isinstance(dictionary, bytes):
        return len(dictionary)
    return sum(map(len, dictionary)) + _WORD_OVERHEAD_BYTES * len(dictionary)
