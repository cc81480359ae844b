"""Drops summaries that the log delivers more than once."""

from itertools import islice, takewhile

import msgspec

from kerneltide.fleet.stored import SeenWindows

#: As long as the linker remembers a closed capture.
KEEP_MS = 24 * 3_600_000


class Repeats(msgspec.Struct):
    #: By capture id, oldest first.
    seen: dict[str, SeenWindows] = {}

    def admit(self, capture_id: str, index: int, now_ms: int, limit: int) -> bool:
        """Tell whether this window is new, and remember it."""
        windows = self.seen.get(capture_id)
        if windows is None:
            if len(self.seen) >= limit:
                # In bulk, since finding a dict's first key slows down as keys are deleted.
                for old in list(islice(self.seen, len(self.seen) - limit + 1 + limit // 64)):
                    del self.seen[old]
            windows = self.seen[capture_id] = SeenWindows(now_ms)
        if index < windows.through or index in windows.beyond:
            return False
        beyond = {*windows.beyond, index}
        while windows.through in beyond:
            beyond.remove(windows.through)
            windows.through += 1
        windows.beyond = tuple(sorted(beyond))
        return True

    def expire(self, now_ms: int) -> None:
        old = takewhile(lambda key: self.seen[key].first_seen_ms < now_ms - KEEP_MS, self.seen)
        for capture_id in list(old):
            del self.seen[capture_id]
