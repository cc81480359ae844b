"""Says which captures the ranks of a job took together."""

from collections import defaultdict
from collections.abc import Sequence

from kerneltide.events.capture import CaptureInfo


def group_rounds(infos: Sequence[CaptureInfo], jobs: Sequence[str] = ()) -> list[list[int]]:
    """Group captures, by index, into rounds of two or more distinct ranks.

    Captures with a round id go by that. The rest go by workload, world size and their entry in
    `jobs`, such as the folder they came from.
    """
    together: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for index, info in sorted(enumerate(infos), key=lambda item: item[1].start_ns):
        if info.source.rank >= 0 and info.timed and info.events:
            job = jobs[index] if jobs and not info.round_id else ""
            together[info.source.workload, info.world_size, info.round_id, job].append(index)
    rounds = [part for indices in together.values() for part in _split(indices, infos)]
    return [sorted(part, key=lambda i: infos[i].source.rank) for part in rounds if len(part) > 1]


def _split(indices: list[int], infos: Sequence[CaptureInfo]) -> list[list[int]]:
    by_rank: dict[int, list[int]] = defaultdict(list)
    for index in indices:
        by_rank[infos[index].source.rank].append(index)
    if len({len(captures) for captures in by_rank.values()}) == 1:
        # Every rank has as many captures, so no clock is needed to pair them.
        return [list(part) for part in zip(*by_rank.values(), strict=True)]
    parts: list[dict[int, int]] = []
    until_ns = 0
    for index in indices:
        info = infos[index]
        if not parts or info.start_ns > until_ns or info.source.rank in parts[-1]:
            parts.append({})
            until_ns = info.end_ns
        parts[-1][info.source.rank] = index
        until_ns = max(until_ns, info.end_ns)
    return [list(part.values()) for part in parts]
