"""Drops summaries that the log delivers more than once."""

from itertools import islice, takewhile

import msgspec

#: As long as the linker remembers a closed capture.
KEEP_MS = 24 * 3_600_000


class Mark(msgspec.Struct, array_like=True, gc=False):
    """All of a capture's windows below `through` have been counted, and those in `beyond`."""

    first_seen_ms: int
    through: int = 0
    beyond: tuple[int, ...] = ()


class Repeats(msgspec.Struct):
    #: By capture id, oldest first.
    marks: dict[str, Mark] = {}

    def admit(self, capture_id: str, index: int, now_ms: int, limit: int) -> bool:
        """Tell whether this window is new, and remember it."""
        mark = self.marks.get(capture_id)
        if mark is None:
            if len(self.marks) >= limit:
                # In bulk, since finding a dict's first key slows down as keys are deleted.
                for old in list(islice(self.marks, len(self.marks) - limit + 1 + limit // 64)):
                    del self.marks[old]
            mark = self.marks[capture_id] = Mark(now_ms)
        if index < mark.through or index in mark.beyond:
            return False
        beyond = {*mark.beyond, index}
        while mark.through in beyond:
            beyond.remove(mark.through)
            mark.through += 1
        mark.beyond = tuple(sorted(beyond))
        return True

    def expire(self, now_ms: int) -> None:
        old = takewhile(lambda item: item[1].first_seen_ms < now_ms - KEEP_MS, self.marks.items())
        for capture_id, _ in list(old):
            del self.marks[capture_id]
