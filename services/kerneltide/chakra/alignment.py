"""Lines up two recordings of one sequence, either of which may lack its ends or a few items."""

from collections.abc import Hashable, Iterator, Sequence

Pairs = list[tuple[int, int]]

#: The items in a row that must agree to start an alignment, and to resume one after a difference.
_START_RUN = 24
_RESUME_RUN = 4
_LONGEST_SKIP = 32
_MOST_STARTS = 256


def align(left: Sequence[Hashable], right: Sequence[Hashable]) -> Pairs | None:
    """Return pairs of indices of equal items, in order; None if two alignments are as good."""
    shared = set(left) & set(right)
    letter = {item: chr(i) for i, item in enumerate(shared)}
    kept = [[i for i, item in enumerate(side) if item in shared] for side in (left, right)]
    ours = "".join(letter[left[i]] for i in kept[0])
    theirs = "".join(letter[right[i]] for i in kept[1])
    best: Pairs = []
    tied = False
    for at, other_at in sorted(_starts(ours, theirs), key=sum)[:_MOST_STARTS]:
        if min(len(ours) - at, len(theirs) - other_at) < len(best):
            continue
        pairs = _walk(ours, theirs, at, other_at)
        if len(pairs) >= len(best):
            best, tied = pairs, len(pairs) == len(best)
    return None if tied else [(kept[0][i], kept[1][j]) for i, j in best]


def _starts(ours: str, theirs: str) -> set[tuple[int, int]]:
    """Where one sequence's beginning occurs in the other."""
    if not ours:
        return set()
    starts = {(0, at) for at in _occurrences(ours[:_START_RUN], theirs)}
    starts |= {(at, 0) for at in _occurrences(theirs[:_START_RUN], ours)}
    return starts or {found for found in [_resume(ours, theirs, 0, 0)] if found}


def _occurrences(run: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(run, at + 1)) >= 0:
        yield at


def _walk(ours: str, theirs: str, at: int, other_at: int) -> Pairs:
    pairs = []
    while at < len(ours) and other_at < len(theirs):
        if ours[at] == theirs[other_at]:
            pairs.append((at, other_at))
            at, other_at = at + 1, other_at + 1
        elif resumed := _resume(ours, theirs, at, other_at):
            at, other_at = resumed
        else:
            break
    return pairs


def _resume(ours: str, theirs: str, at: int, other_at: int) -> tuple[int, int] | None:
    """Skip as few items as will make the two agree again."""
    for skipped in range(_LONGEST_SKIP + 1):
        for own in range(skipped + 1):
            i, j = at + own, other_at + skipped - own
            if i < len(ours) and ours[i : i + _RESUME_RUN] == theirs[j : j + _RESUME_RUN]:
                return i, j
    return None
