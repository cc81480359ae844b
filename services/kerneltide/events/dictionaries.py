"""Merges the sorted tuples of strings that text columns index."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy.typing import NDArray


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
