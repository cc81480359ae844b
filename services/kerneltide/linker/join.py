"""Joins GPU events to their launches by correlation id, within event-time bounds."""

import numpy as np

from kerneltide.columns.dictionaries import merged, remembering
from kerneltide.columns.groups import lookup
from kerneltide.columns.table import Array, constant, is_constant, renumbered
from kerneltide.events.losses import LINKED
from kerneltide.events.raw import CpuKind, GpuEvents, GpuKind
from kerneltide.events.vendors import Role, Work
from kerneltide.events.window import HostEvents, LinkedEvents
from kerneltide.linker.attribution import code_by_name, used_words
from kerneltide.linker.config import LinkerConfig

_OUTCOMES = (LINKED, "no_launches", "no_correlation", "before_capture", "launch_not_found")
#: The columns that a GPU event takes from its operator's row.
OF_OPERATOR = {"op_name": "name", "op_shapes": "shapes", "op_arguments": "arguments"}
_merged = remembering(merged)


def join(
    host: HostEvents, gpu: GpuEvents, owned: Array, first_correlation: int, config: LinkerConfig
) -> LinkedEvents:
    """Link `gpu` to rows of `host`.

    `owned` counts, for each host row that is a graph launch, the GPU events that it has had in
    earlier calls. It is brought up to date.
    """
    launch = find_launches(host, gpu, config.retention_ns, config.skew_ns)
    outcome = _outcomes(launch, gpu.correlation, first_correlation)
    work = code_by_name(gpu, gpu.kind == int(GpuKind.KERNEL), config.names.work)
    work[gpu.kind == int(GpuKind.MEMCPY)] = int(Work.MEMCPY)

    op = lookup(host.op, launch, -1)
    op_text = np.concatenate([lookup(getattr(host, name), op, 0) for name in OF_OPERATOR.values()])
    # Taking only the words that occur spares packing a renumbering of all text.
    op_words, op_text = _occurring(host.strings, op_text)
    outcomes, outcome = _occurring(_OUTCOMES, outcome)
    strings, (own, op_places, outcome_places) = _merged(gpu.strings, op_words, outcomes)
    op_text = op_places.take(op_text)

    columns = gpu.arrays()
    for name in gpu.text_columns():
        columns[name] = renumbered(columns[name], own)
    any_named = np.count_nonzero(gpu.op_name[: 1 if is_constant(gpu.op_name) else None])
    for name, found in zip(OF_OPERATOR, op_text.reshape(len(OF_OPERATOR), -1), strict=True):
        columns[name] = np.where(gpu.op_name, columns[name], found) if any_named else found
    columns.update(
        work=work,
        outcome=outcome_places.take(outcome),
        launch=launch,
        graph_position=_graph_positions(host, launch, owned),
    )
    return LinkedEvents.made(strings, columns, gpu.received)


def _occurring(words: tuple[str, ...], text: Array) -> tuple[tuple[str, ...], Array]:
    """The words that `text` indexes, and `text` as an index into those."""
    used, places = used_words(text, len(words)), np.zeros(len(words), np.intp)
    places[used] = np.arange(len(used))
    return tuple(map(words.__getitem__, used.tolist())), places.take(text)


def _outcomes(launch: Array, correlation: Array, first_correlation: int) -> Array:
    """Index `_OUTCOMES`."""
    outcome = np.zeros(len(launch), np.intp)
    (unlinked,) = (launch < 0).nonzero()
    if len(unlinked):
        ids = correlation[unlinked]
        because = np.where(ids == 0, 2, np.where(ids < first_correlation, 3, 4))
        outcome[unlinked] = because if first_correlation else 1
    return outcome


def find_launches(host: HostEvents, gpu: GpuEvents, retention_ns: int, skew_ns: int) -> Array:
    """For each GPU event, the first API call with its correlation id that is in bounds, or -1.

    The first is the outermost, where a runtime call and its driver call share an id.
    """
    (calls,) = ((host.kind == int(CpuKind.API)) & (host.correlation != 0)).nonzero()
    if not len(calls):
        return np.full(len(gpu), -1, np.int32)
    calls = calls.take(host.correlation.take(calls).argsort(kind="stable"))
    ids, start_ns = host.correlation.take(calls), host.start_ns.take(calls)
    earliest_ns = gpu.start_ns - retention_ns
    at = ids.searchsorted(gpu.correlation)
    (stale,) = (start_ns.take(at, mode="clip") < earliest_ns).nonzero()
    if len(stale):
        stop = np.searchsorted(ids, gpu.correlation[stale], side="right")
        at[stale] = _first_not_before(start_ns, at[stale], stop, earliest_ns[stale])
    at = np.minimum(at, len(calls) - 1)
    found_ns = start_ns.take(at)
    matches = (
        (ids.take(at) == gpu.correlation)
        & (found_ns >= earliest_ns)
        & (found_ns <= gpu.start_ns + skew_ns)
    )
    return np.where(matches, calls.take(at), -1).astype(np.int32)


def _first_not_before(values: Array, low: Array, high: Array, least: Array) -> Array:
    """Bisect many sorted stretches [low, high) of `values` at once."""
    while (searching := low < high).any():
        middle = (low + high) // 2
        below = values.take(middle, mode="clip") < least
        low = np.where(searching & below, middle + 1, low)
        high = np.where(searching & ~below, middle, high)
    return low


def _graph_positions(host: HostEvents, launch: Array, owned: Array) -> Array:
    (rows,) = (lookup(host.role, launch, int(Role.OTHER)) == int(Role.GRAPH_LAUNCH)).nonzero()
    if not len(rows):
        return constant(-1, len(launch), np.int64)
    rows = rows[np.argsort(launch[rows], kind="stable")]
    graphs, first, counts = np.unique(launch[rows], return_index=True, return_counts=True)
    positions = np.full(len(launch), -1, np.int64)
    positions[rows] = np.arange(len(rows)) + np.repeat(owned[graphs] - first, counts)
    owned[graphs] += counts
    return positions
