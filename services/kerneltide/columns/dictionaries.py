"""Works on the sorted tuples of strings that text columns index."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_Result = TypeVar("_Result")

_REMEMBERED = 64
_REMEMBERED_BYTES = 128 * 1024
_WORD_OVERHEAD_BYTES = 64


class Memo(dict[Any, _Result]):
    """Works out each distinct key once. Looking up a key that is known runs no Python code.

    Given `max_bytes`, the keys are text, and all are forgotten when they take more than that.
    `work` must not refer to a reader that owns the memo: the cycle would keep its arrays alive.
    """

    def __init__(self, work: Callable[[Any], _Result], max_bytes: int = 0) -> None:
        self._work, self._max_bytes, self._bytes = work, max_bytes, 0

    def __missing__(self, key: Any) -> _Result:
        if self._max_bytes:
            if self._bytes >= self._max_bytes:
                self.clear()
                self._bytes = 0
            self._bytes += len(key) + _WORD_OVERHEAD_BYTES
        result = self[key] = self._work(key)
        return result

    def column(self, keys: Iterable[Any]) -> NDArray[np.int32]:
        return np.fromiter(map(self.__getitem__, keys), np.int32)

    def steady_column(self, *parts: list[Any]) -> NDArray[np.int32]:
        """Like `column`, for keys that seldom change. Several lists make keys that are tuples."""
        keys = iter(parts[0]) if len(parts) == 1 else zip(*parts, strict=True)
        if all(part and part[0] == part[-1] and part.count(part[0]) == len(part) for part in parts):
            return np.full(len(parts[0]), self[next(keys)], np.int32)
        return self.column(keys)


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
