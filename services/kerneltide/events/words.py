"""One dictionary for all that is said about a window, so that no name is handled by itself."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array, Table
from kerneltide.events.graph import EdgeKind
from kerneltide.events.simulation import IDLE_CAUSES, PATH_KINDS
from kerneltide.events.window import Window

_T = TypeVar("_T", bound=Table)
_EDGE_KINDS = [kind.name.lower() for kind in EdgeKind]


class Words:
    """Each attribute but `strings` gives positions in it, which compare as their text does."""

    def __init__(self, window: Window) -> None:
        self.strings, codes = merged(
            window.host.strings, window.gpu.strings, PATH_KINDS, _EDGE_KINDS, list(IDLE_CAUSES)
        )
        self.host, self.gpu, self.path_kinds, self.edge_kinds, causes = codes
        self.idle_causes: dict[str, int] = dict(zip(IDLE_CAUSES, causes.tolist(), strict=True))

    def ranked(self, kind: type[_T], parts: Sequence[Array], amounts: int) -> _T:
        """Fill a table from `block`s of its columns, largest last column first.

        The last `amounts` columns are summed over the rows that agree in all the others.
        """
        if not any(part.size for part in parts):
            return kind.of()
        rows = np.concatenate(parts, axis=1)
        groups = Groups(*rows[:-amounts])
        sums = [groups.sum(column) for column in rows[-amounts:]]
        order = (-sums[-1]).argsort(kind="stable")
        values = [*rows[:-amounts].take(groups.first[order], 1), *(own[order] for own in sums)]
        columns: dict[str, Any] = {
            name: column.astype(spec.dtype)
            for (name, spec), column in zip(kind.columns().items(), values, strict=True)
        }
        return kind(strings=self.strings, **columns).compact()


def block(*columns: Array | int) -> Array:
    """Stack columns. A scalar stands for a whole one, but for the last."""
    stacked = np.empty((len(columns), np.size(columns[-1])), np.int64)
    for at, column in enumerate(columns):
        stacked[at] = column
    return stacked


def marked(strings: Sequence[str], test: Callable[[str], object]) -> Array:
    """Test each word once. Index the result with a text column to mark its rows."""
    return np.fromiter(map(bool, map(test, strings)), np.bool_, len(strings))
