"""Finds each host trace operator in the device trace, and tells whether the two are a pair."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.chakra.alignment import align
from kerneltide.chakra.execution_trace import ExecutionTrace, Node
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuEvents, CpuKind
from kerneltide.readers.files import RecordIds

#: Of the operators that both traces should have, the share that may lack a partner.
_MISSING_SHARE = 0.02


class NotAPair(Exception):
    """The message is the evidence."""


class Pairing(NamedTuple):
    #: "rf_id", "external_id" or "order".
    method: str
    #: From a host trace node's id to a row of the device trace's host events.
    rows: dict[int, int]
    #: The operators are the same, but autograd's sequence numbers are those of another step.
    other_step: bool = False


def operators(trace: ExecutionTrace) -> list[Node]:
    """The nodes that the profiler can have seen too."""
    return [n for n in trace.nodes if not n.is_root and not n.lists_groups]


def pair(trace: ExecutionTrace, cpu: CpuEvents, ids: RecordIds) -> Pairing:
    """Use the strongest key that the device trace has. One that it has and that fails is final."""
    objection = ""
    for sides, attempt in _attempts(trace, cpu, ids):
        if not (objection := sides.objection(attempt)):
            return attempt
    raise NotAPair(objection)


def _attempts(
    trace: ExecutionTrace, cpu: CpuEvents, ids: RecordIds
) -> Iterator[tuple["_Sides", Pairing]]:
    sides = _Sides(trace, cpu, same_step=True)
    if (ids.record_function[sides.rows] > 0).any():
        yield sides, Pairing("rf_id", sides.by_id(ids.record_function))
        return
    yield sides, Pairing("external_id", sides.by_id(ids.external))
    yield sides, Pairing("order", sides.by_order(ids.external))
    # The observer slows a step severalfold, so people often profile the step after it.
    sides = _Sides(trace, cpu, same_step=False)
    yield sides, Pairing("order", sides.by_order(ids.external), other_step=True)


class _Sides:
    """The operators of both traces, each with what its partner must have too."""

    def __init__(self, trace: ExecutionTrace, cpu: CpuEvents, same_step: bool) -> None:
        self._cpu = cpu
        self._nodes = operators(trace)
        self.rows = np.flatnonzero(cpu.kind < CpuKind.API)
        if not self._nodes or not len(self.rows):
            raise NotAPair(f"the {'device' if self._nodes else 'host'} trace has no operators")
        host = [_key(node.name, node.number("seq_id", -1)) for node in self._nodes]
        device = list(map(_key, cpu.text(cpu.name[self.rows]), cpu.sequence[self.rows].tolist()))
        numbered = all(any(sequence >= 0 for _, sequence in side) for side in (host, device))
        if not (same_step and numbered):
            host, device = ([(name, -1) for name, _ in side] for side in (host, device))
        self._node_keys = {node.id: key for node, key in zip(self._nodes, host, strict=True)}
        self._row_keys = dict(zip(self.rows.tolist(), device, strict=True))

    def by_id(self, row_ids: Array) -> dict[int, int]:
        ids = row_ids.tolist()
        row_of = {(ids[row], key): row for row, key in self._row_keys.items() if ids[row] > 0}
        wanted = ((n.id, (n.number("rf_id"), self._node_keys[n.id])) for n in self._nodes)
        return {node: row_of.pop(key) for node, key in wanted if key in row_of}

    def by_order(self, external: Array) -> dict[int, int]:
        host_threads: dict[int, list[int]] = defaultdict(list)
        for node in self._nodes:
            host_threads[node.number("tid")].append(node.id)
        device_threads = self._device_threads(external)
        found: dict[int, int] = {}
        for nodes in sorted(host_threads.values(), key=len, reverse=True):
            if not device_threads:
                break
            keys = [self._node_keys[node] for node in nodes]
            rows = max(device_threads, key=lambda rows: self._shared(keys, rows))
            pairs = align(keys, [self._row_keys[row] for row in rows])
            if pairs is None:
                raise NotAPair(
                    "they share no ids, and one trace's operators fit the other at several places; "
                    "record both over the same steps"
                )
            if pairs:
                device_threads.remove(rows)
                found.update((nodes[i], rows[j]) for i, j in pairs)
        return found

    def objection(self, pairing: Pairing) -> str:
        """Either trace may start earlier or end later; where both recorded, they must agree."""
        found = len(pairing.rows)
        missing = 0
        if found:
            at = [i for i, node in enumerate(self._nodes) if node.id in pairing.rows]
            rows = np.searchsorted(self.rows, list(pairing.rows.values()))
            missing = at[-1] - at[0] + 1 - found + min(at[0], int(rows.min()))
            missing += min(len(self._nodes) - 1 - at[-1], len(self.rows) - 1 - int(rows.max()))
        enough = 2 * found > min(len(self._nodes), len(self.rows))
        if enough and missing <= _MISSING_SHARE * found:
            return ""
        key = "rf_id and name" if pairing.method == "rf_id" else "id, or by order and name,"
        return (
            f"by {key} only {found:,} of the host trace's {len(self._nodes):,} operators are "
            f"among the device trace's {len(self.rows):,}"
        )

    def _device_threads(self, external: Array) -> list[list[int]]:
        rows = self.rows
        # These ids count up along a thread, and so order operators that start in one microsecond.
        if (external[rows] > 0).all():
            rows = rows[np.lexsort((external[rows], self._cpu.start_ns[rows]))]
        threads = self._cpu.thread[rows]
        return [rows[threads == thread].tolist() for thread in np.unique(threads)]

    def _shared(self, keys: Sequence[Hashable], rows: list[int]) -> int:
        return (Counter(keys) & Counter(self._row_keys[row] for row in rows)).total()


def _key(name: str, sequence: int) -> tuple[str, int]:
    """Autograd's sequence number tells steps apart. Both traces agree on it for ATen operators."""
    return name, sequence if name.startswith("aten::") else -1
