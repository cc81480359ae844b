"""Splits a trace that a tool has merged from the traces of several ranks.

TraceLens puts each event's rank in its `args`, and SGLang puts a label in front of its pid. Without
either, each host process is a rank, and correlation ids say which GPU is whose.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from msgspec.structs import replace

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.scans import NO_ROWS
from kerneltide.columns.table import Array
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.raw import CpuEvents
from kerneltide.readers import limits
from kerneltide.readers.columns import CaptureBuilder, Columns
from kerneltide.readers.formats.kineto_events import Args, Event, Scalar
from kerneltide.readers.numbers import integers

#: As in the pids "[TP01-DP00] 4101" and "rank1_4101".
LABEL = re.compile(r"(?i)\[(?:[a-z]{2}\d{1,9}-?)+\] *|\[?rank[-_ =:]?\d{1,9}(?!\d)[-_ :\]]*")
#: A GPU belongs to the process that alone has this share of its events' correlation ids. Ranks
#: that count their ids from the same start share nearly all of them.
_OWN_IDS_SHARE = 0.9

#: An event's pid, and the rank in its `args` or -1.
Origin = tuple[Scalar, int]


def thread_column(threads: Memo[int], events: list[Event], args: list[Args]) -> Array:
    """Number threads by pid, tid and, where events have one, rank."""
    return threads.steady_column([e.pid for e in events], [e.tid for e in events], *_ranks(args))


def _ranks(args: list[Args]) -> list[list[int]]:
    """A column of ranks, or none if the events have no rank."""
    if args[0].rank is None and args[-1].rank is None:
        return []
    return [integers([a.rank for a in args], -1).tolist()]


def of_rank(info: CaptureInfo, rank: int) -> CaptureInfo:
    """A merged trace has the header of one of its ranks, whose host need not be the others'."""
    host = info.source.host if rank == info.source.rank else ""
    return replace(info, source=replace(info.source, rank=rank, host=host))


class Processes:
    """Notes where each GPU event and synchronisation record came from."""

    def __init__(self) -> None:
        numbers = count()
        self._origins = Memo(lambda _: next(numbers))
        self._gpu: list[Array] = [NO_ROWS]
        self._syncs: list[Array] = [NO_ROWS]

    def add_gpu(self, events: list[Event], args: list[Args]) -> None:
        self._gpu.append(self._origin_column(events, args))

    def add_syncs(self, events: list[Event], args: list[Args]) -> None:
        self._syncs.append(self._origin_column(events, args))

    def _origin_column(self, events: list[Event], args: list[Args]) -> Array:
        ranks = _ranks(args) or [[-1] * len(args)]
        return self._origins.steady_column([e.pid for e in events], *ranks)

    def split(
        self, builder: CaptureBuilder, threads: Memo[int], overhead_threads: Memo[int]
    ) -> Iterator[tuple[int | None, CaptureBuilder]]:
        """Yield each rank (-1 if unknown) with its rows, or None and all rows if not merged."""
        part_of: dict[int, int] = {}
        if len(set(map(origin_of, threads)) or self._origins) > 1:
            cpu, gpu = self._of_rows(builder.cpu, threads), np.concatenate(self._gpu)
            origins, used = list(self._origins), np.union1d(cpu, gpu).tolist()
            labelled = _ranks_by_label({number: origins[number] for number in used})
            part_of = labelled or _hosts_by_correlation(builder, cpu, gpu)
        if not part_of:
            yield None, builder
            return
        parts = sorted(set(part_of.values()))
        limits.check_processes(len(parts))
        others = self._of_rows(builder.overhead, overhead_threads), np.concatenate(self._syncs)
        by_label = {_label(origins[number]): rank for number, rank in labelled.items()}
        part = np.array(
            [part_of.get(n, by_label.get(_label(o), -1)) for o, n in self._origins.items()]
        )
        for own in parts:
            # A record of no known process is offered to each, and kept if it fits one of its calls.
            is_own, may_be_own = part == own, (part == own) | (part < 0)
            masks = is_own[cpu], is_own[gpu], *(may_be_own[rows] for rows in others)
            yield own if labelled else -1, builder.part(*masks)

    def _of_rows(self, columns: Columns[CpuEvents], threads: Memo[int]) -> Array:
        origin = np.zeros(len(columns.strings), np.int32)
        for thread, number in threads.items():
            origin[number] = self._origins[origin_of(thread)]
        return origin[columns.column("thread")]


def origin_of(thread: tuple[Any, ...]) -> Origin:
    pid, _, *rank = thread
    return pid, rank[0] if rank else -1


def _label(origin: Origin) -> tuple[int, ...]:
    pid, rank = origin
    if 0 <= rank < 2**31:
        return (rank,)
    match = LABEL.search(pid) if isinstance(pid, str) else None
    return tuple(map(int, re.findall(r"\d+", match[0]))) if match else ()


def _ranks_by_label(origins: dict[int, Origin]) -> dict[int, int]:
    """Empty unless every origin has a label, and the labels differ."""
    # SGLang names the innermost kind of parallelism first.
    labels = sorted(set(map(_label, origins.values())), key=lambda label: label[::-1])
    if len(labels) < 2 or () in labels:
        return {}
    firsts = [label[0] for label in labels]
    ranks = firsts if len(set(firsts)) == len(labels) else range(len(labels))
    rank_of = dict(zip(labels, ranks, strict=True))
    return {number: rank_of[_label(origin)] for number, origin in origins.items()}


def _hosts_by_correlation(builder: CaptureBuilder, cpu: Array, gpu: Array) -> dict[int, int]:
    """Give each origin its host process. Empty unless several launch work, each on its own GPUs."""
    call_ids, gpu_ids = builder.cpu.column("correlation"), builder.gpu.column("correlation")
    launches = (call_ids != 0) & np.isin(call_ids, gpu_ids)
    hosts = np.unique(cpu[launches])
    if len(hosts) < 2:
        return {}
    pairs = np.unique(np.stack([call_ids[launches], cpu[launches]]), axis=1)
    ids, first, sharing = np.unique(pairs[0], return_index=True, return_counts=True)
    known = np.isin(gpu_ids, ids)
    host = np.where(sharing == 1, pairs[1][first], -1)[ids.searchsorted(gpu_ids[known])]
    votes, counts = np.unique(np.stack([gpu[known], host]), axis=1, return_counts=True)
    is_sure = (votes[1] >= 0) & (counts >= _OWN_IDS_SHARE * np.bincount(gpu[known])[votes[0]])
    host_of = dict(votes[:, is_sure].T.tolist()) | {host: host for host in hosts.tolist()}
    if host_of.keys() >= set(np.union1d(cpu, gpu).tolist()):
        return host_of
    builder.tally.add("merged_ranks")
    return {}
