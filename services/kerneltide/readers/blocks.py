"""A few thousand rows of a database's or a CSV file's table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerneltide.columns.table import Array

#: From a column's name to its values.
Block = dict[str, Sequence[Any]]


def split(block: Block, keys: Array) -> Iterator[tuple[int, Block]]:
    """Yield the rows of each key, such as a process. They keep their order."""
    if not (keys != keys[0]).any():
        yield int(keys[0]), block
        return
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        chosen = rows.tolist()
        yield int(keys[rows[0]]), {n: [v[i] for i in chosen] for n, v in block.items()}
