"""Finds the same collective on each rank of a job, without comparing the ranks' clocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import Groups, distinct
from kerneltide.columns.table import Array
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.members import global_peer, group_ranks
from kerneltide.events.summary import Collectives
from kerneltide.events.words import marked
from kerneltide.ranks.alignment import Series, find_shift
from kerneltide.ranks.clocks import clock_offsets_ns
from kerneltide.ranks.rooted import ROOTED, who_met

#: One rank's capture, with the collectives of all its windows in order.
RankCollectives = tuple[CaptureInfo, Collectives]

POINT_TO_POINT = ("send", "recv")
_EXPERT_EXCHANGES = ("dispatch", "combine")

# Without a label, an all-to-all is known only by its kernel, which sends and receives.
_SAME_KIND = {"sendrecv": "alltoall", "send": "recv"}
_SIZED_ALIKE = ("allreduce", "broadcast", "reduce")
_NO_POSITION = np.iinfo(np.int64).min


class Matched(NamedTuple):
    """Collectives of one process group, or sends from one rank to another.

    The matrices have a row per collective and a column per entry of `ranks`.
    """

    group: str
    point_to_point: bool
    #: Indices into the list given to `match_collectives`.
    ranks: tuple[int, ...]
    #: Rows of each rank's `Collectives`; -1 where a capture does not hold this collective.
    rows: Array
    dur_ns: Array
    #: Each on its rank's clock; -1 where `rows` is.
    end_ns: Array
    #: For each collective, whether it is one of `ROOTED`.
    rooted: Array
    #: The ranks that left it together. Only in a rooted one can a rank have left alone.
    met: Array

    @property
    def transfer_ns(self) -> Array:
        """Of the ranks that finish together, the last to arrive spends the least time."""
        longest_ns = self.dur_ns.max(1, keepdims=True)
        transfer_ns: Array = np.where(self.met, self.dur_ns, longest_ns).min(1)
        return transfer_ns

    @property
    def wait_ns(self) -> Array:
        return np.where(self.met, self.dur_ns - self.transfer_ns[:, None], 0)


class _Channel(NamedTuple):
    """Collectives that every rank involved issues in the same order."""

    group: str
    members: str
    on_host: bool
    #: Which of a rank's communication streams, where the trace names no group.
    lane: int = 0
    #: Experts are spread over other ranks than the all-reduces on the same stream are.
    among_experts: bool = False
    #: Sender and receiver.
    ends: tuple[int, int] | None = None


def match_collectives(ranks: Sequence[RankCollectives]) -> list[Matched]:
    """Match by group and sequence number, else by order. What is ambiguous is left out."""
    channels: dict[_Channel, dict[int, Array]] = defaultdict(dict)
    for index, (info, table) in enumerate(ranks):
        for channel, rows in _channels(info, table):
            held = channels[channel]
            held[index] = np.sort(np.concatenate([held[index], rows])) if index in held else rows
    found = [_match(channel, held, ranks) for channel, held in channels.items() if len(held) > 1]
    matches = [matched for matched in found if matched]
    if not any(matched.rooted.any() for matched in matches):
        return matches
    known_ns = offsets_ns([matched for matched in matches if not matched.point_to_point])
    return [_with_roots(matched, known_ns, ranks) for matched in matches]


def offsets_ns(matches: Sequence[Matched]) -> dict[int, int]:
    """The offsets of the clocks of those ranks that leave some collective together."""
    # A send can end well before its receive, so those serve only where nothing better does.
    best_first = sorted(matches, key=lambda m: (m.point_to_point, -len(m.rows)))
    return clock_offsets_ns(
        (m.ranks, np.where(m.met, m.end_ns, -1)) for m in best_first if m.met.any()
    )


def _with_roots(
    matched: Matched, known_ns: dict[int, int], ranks: Sequence[RankCollectives]
) -> Matched:
    if not matched.rooted.any():
        return matched
    aligned = all(rank in known_ns for rank in matched.ranks)
    end_ns = matched.end_ns + [known_ns[rank] if aligned else 0 for rank in matched.ranks]
    info, table = ranks[matched.ranks[0]]
    size = int(table.group_size[matched.rows[:, 0].max()]) or info.world_size
    guess = not aligned and size <= len(matched.ranks)
    met = who_met(matched.rows >= 0, matched.dur_ns, end_ns, guess=guess)
    return matched._replace(met=np.where(matched.rooted[:, None], met, matched.met))


def matched_gpu_ns(ranks: Sequence[RankCollectives]) -> list[int]:
    """Each rank's time in the collectives on a GPU that have a counterpart on another rank."""
    times_ns = [0] * len(ranks)
    for matched in match_collectives(ranks):
        for rank, rows in zip(matched.ranks, matched.rows.T, strict=True):
            table, held = ranks[rank][1], rows[rows >= 0]
            times_ns[rank] += int(table.dur_ns[held][table.device[held] >= 0].sum())
    return times_ns


def _channels(info: CaptureInfo, table: Collectives) -> Iterator[tuple[_Channel, Array]]:
    groups = Groups(table.group, table.members, table.stream, table.name, table.peer)
    exchanges = marked(table.strings, _EXPERT_EXCHANGES.__contains__)[table.name]
    streams = [distinct(table.stream[(table.device >= 0) & own]) for own in (~exchanges, exchanges)]
    for first, count in zip(groups.starts.tolist(), groups.counts.tolist(), strict=True):
        rows = groups.order[first : first + count]
        row = rows[0]
        name, group, members = (
            table.strings[column[row]] for column in (table.name, table.group, table.members)
        )
        channel = _Channel(group, members, on_host=bool(table.device[row] < 0))
        if name in POINT_TO_POINT:
            peer = _peer(info, members, int(table.peer[row]), int(table.group_size[row]))
            if peer is not None:
                ends = (info.source.rank, peer) if name == "send" else (peer, info.source.rank)
                yield channel._replace(ends=ends), rows
        elif group or channel.on_host:
            yield channel, rows
        else:
            among_experts = bool(exchanges[row])
            lane = streams[among_experts].index(table.stream[row])
            yield channel._replace(lane=lane, among_experts=among_experts), rows


def _peer(info: CaptureInfo, members: str, peer: int, group_size: int) -> int | None:
    return global_peer(info.source.rank, group_ranks(members, group_size, info.world_size), peer)


def _match(
    channel: _Channel, held: dict[int, Array], ranks: Sequence[RankCollectives]
) -> Matched | None:
    tables = {index: ranks[index][1].take(rows) for index, rows in held.items()}
    if any(0 < table.group_size[0] < len(held) for table in tables.values()):
        return None  # Several groups go by this name.
    kinds: dict[tuple[str, int], int] = {}
    sized = all(_has_sizes(table) for table in tables.values())
    series = {index: _series(table, sized, kinds) for index, table in tables.items()}
    # A rank numbers its sends and receives with all peers in one run, so theirs do not line up.
    if channel.ends is None and all((table.sequence >= 0).all() for table in tables.values()):
        positions = {index: _unique_or_none(table.sequence) for index, table in tables.items()}
    else:
        positions = _positions_by_order(series)
    numbers = np.unique(np.concatenate(list(positions.values())))
    rows = np.full((len(numbers), len(positions)), -1)
    dur_ns, end_ns, kind = np.zeros_like(rows), rows.copy(), rows.copy()
    for column, (index, position) in enumerate(positions.items()):
        at = np.searchsorted(numbers, position)
        rows[at, column] = held[index]
        dur_ns[at, column] = tables[index].dur_ns
        end_ns[at, column] = series[index].end_ns
        kind[at, column] = series[index].kind
    agreed = ((kind == kind.max(1)[:, None]) | (rows < 0)).all(1)
    keep = agreed & ((rows >= 0).sum(1) > 1) & (numbers != _NO_POSITION)
    if not keep.any():
        return None
    rows, dur_ns, end_ns = rows[keep], dur_ns[keep], end_ns[keep]
    rooted = np.array([name in ROOTED for name, _ in kinds])[kind[keep].max(1)]
    met = (rows >= 0) & ~rooted[:, None]
    point_to_point = channel.ends is not None
    return Matched(
        channel.group, point_to_point, tuple(positions), rows, dur_ns, end_ns, rooted, met
    )


def _unique_or_none(sequence: Array) -> Array:
    if (sequence[1:] > sequence[:-1]).all():
        return sequence
    _, which, counts = np.unique(sequence, return_inverse=True, return_counts=True)
    return np.where(counts[which] == 1, sequence, _NO_POSITION)


def _positions_by_order(series: dict[int, Series]) -> dict[int, Array]:
    longest = max(series, key=lambda index: len(series[index].kind))
    shifts = {i: 0 if i == longest else find_shift(series[longest], s) for i, s in series.items()}
    return {i: np.arange(len(series[i].kind)) + at for i, at in shifts.items() if at is not None}


def _has_sizes(table: Collectives) -> bool:
    alike = marked(table.strings, _SIZED_ALIKE.__contains__)[table.name]
    return bool((table.size_bytes[alike] > 0).all())


def _series(table: Collectives, sized: bool, kinds: dict[tuple[str, int], int]) -> Series:
    groups = Groups(table.name, table.size_bytes)
    names, sizes = table.text(table.name[groups.first]), table.size_bytes[groups.first].tolist()
    keys = [
        (_SAME_KIND.get(name, name), size if sized and name in _SIZED_ALIKE else 0)
        for name, size in zip(names, sizes, strict=True)
    ]
    kind = np.array([kinds.setdefault(key, len(kinds)) for key in keys])
    return Series(kind[groups.of_row()], table.step, table.start_ns + table.dur_ns)
