"""The members of a process group, as ranks of the whole job."""

import re
from collections.abc import Sequence

#: No job has more ranks. It bounds the lists that a damaged trace can ask for.
_MAX_RANKS = 2**20


def group_ranks(members: str, group_size: int, world_size: int) -> list[int]:
    """Read a trace's list of a group's members. The result is empty if they are not known."""
    ranks = [int(rank) for rank in re.findall(r"\b\d{1,9}\b", members)]
    if "..." not in members and ranks and len(ranks) >= group_size:
        return ranks
    if not ranks:
        return (
            list(range(world_size))
            if group_size in (0, world_size) and world_size <= _MAX_RANKS
            else []
        )
    # PyTorch leaves out the middle of a long list. Evenly spaced ranks can be filled in.
    stride = ranks[1] - ranks[0] if len(ranks) > 2 else 0
    whole = range(ranks[0], ranks[-1] + 1, stride) if stride > 0 else range(0)
    fits = (
        len(whole) == group_size <= _MAX_RANKS and [*whole[: len(ranks) - 1], *whole[-1:]] == ranks
    )
    return list(whole) if fits else []


def global_peer(rank: int, ranks: Sequence[int], peer: int) -> int | None:
    """The other end of a send or receive. PyTorch records `peer` as a position in `ranks`."""
    if 0 <= peer < len(ranks) and ranks[peer] != rank:
        return ranks[peer]
    if len(ranks) == 2 and rank in ranks and peer < len(ranks):
        return ranks[1 - ranks.index(rank)]
    return peer if peer >= 0 else None
