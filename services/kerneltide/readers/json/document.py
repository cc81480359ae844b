"""Goes through the top level of a JSON file, whose keys say which reader it is for."""

import re
from collections.abc import Iterator

from kerneltide.events.capture import Capture
from kerneltide.readers.content import Chunks
from kerneltide.readers.json.cursor import Cursor, Incomplete, Malformed, Records, T
from kerneltide.readers.limits import Refused
from kerneltide.readers.reading import NotATrace, Tally
from kerneltide.readers.registry import Reader

# Chrome's trace format lets a file be its array of events alone.
_BARE_ARRAY, _BARE_ARRAY_KEY = re.compile(rb'\[\s*+\{.*?"ph"\s*+:', re.DOTALL), "traceEvents"
_EVENT_KEYS = ("ph", "cat", "name", "pid", "tid", "ts", "dur", "args")


class Document:
    """Reads as far as the first array that a reader asks for, or else to the end."""

    def __init__(self, chunks: Chunks, tally: Tally, readers: list[Reader]) -> None:
        self.cursor = Cursor(chunks, tally)
        #: The JSON text of the keys that readers keep, as far as the file has been read.
        self.members: dict[str, bytes] = {}
        self.reader: Reader | None = None
        self._tally, self._readers = tally, readers
        self._arrays = {reader.array: reader for reader in readers if reader.array}
        self._header_keys = [key for reader in self._arrays.values() for key in reader.keys]
        self._has_schema = False
        self._first = self.cursor.next_byte()
        self._walk = self._top_level()
        next(self._walk, None)
        whole = (each for each in readers if not each.array and each.keys[0] in self.members)
        self.reader = self.reader or next(whole, None)

    @property
    def has_header(self) -> bool:
        """Tell whether a schema, or a key that comes with an array, shows this to be a trace."""
        return self._has_schema or any(key in self.members for key in self._header_keys)

    def records(self, records: Records[T]) -> Iterator[list[T]]:
        """Yield the array's objects in batches. Afterwards `members` is complete."""
        try:
            yield from self.cursor.records(records)
        except Incomplete:
            self._tally.stopped_early()
            self._walk = iter(())
        next(self._walk, None)

    def checked(self, captures: list[Capture]) -> list[Capture]:
        """Read what is left, and refuse a damaged file that gave no event."""
        next(self._walk, None)
        counts = self._tally.counts
        if not captures and self._first not in (b"{", b"["):
            raise Refused(
                "it is not JSON" if self._first else "the file is empty but for white space"
            )
        if any(capture.info.events for capture in captures):
            return captures
        if counts["truncated"] and not counts["unreadable"]:
            raise Refused("the file is truncated before its first whole event")
        if counts["unreadable"] or (counts["repaired"] and self.has_header and not captures):
            raise Refused("the file is damaged, and no trace event could be read from it")
        return captures

    def _top_level(self) -> Iterator[None]:
        """Pause once, for the reader to consume its array."""
        try:
            if self._first != b"[":
                yield from self._members()
            elif self.cursor.looks_at(_BARE_ARRAY):
                self.reader = self._arrays[_BARE_ARRAY_KEY]
                yield
                if self.cursor.next_byte():
                    self._tally.add("unreadable", 1, "Text follows the end of the trace.")
            else:
                self.cursor.skip()
        except Incomplete:
            self._tally.stopped_early()
        except Malformed:
            raise Refused("it is not well-formed JSON") from None

    def _members(self) -> Iterator[None]:
        """Log lines in a header can be damaged in any way, so look for the next key we want."""
        keys, key = self.cursor.keys(), ""
        while True:
            try:
                for key in keys:
                    if self.reader and key == self.reader.array:
                        self._tally.add("unreadable", 1, "A second trace follows the first.")
                        return
                    if key in self._arrays and not self.reader and self.cursor.next_byte() == b"[":
                        self.reader = self._arrays[key]
                        yield
                    else:
                        self._member(key)
            except Malformed:
                closed = False
            else:
                closed, follows = True, self.cursor.next_byte()
                is_json_lines = follows == b"{" and not (self.reader or self.has_header)
                if not follows or is_json_lines:
                    return
            if not self._resume(closed, key):
                return
            keys = self.cursor.remaining_keys()

    def _member(self, key: str) -> None:
        if key == "nodes" and self._has_schema and not self.reader:
            raise NotATrace(
                "it is a PyTorch execution trace, which has no times; "
                "join it to its profiler trace with `kerneltide link`"
            )
        self._has_schema |= key in ("schema", "schemaVersion")
        if any(key in each.keys for each in ([self.reader] if self.reader else self._readers)):
            self.members.setdefault(key, self.cursor.value())
        else:
            self.cursor.skip()

    def _resume(self, closed: bool, last_key: str) -> bool:
        wanted = "|".join(map(re.escape, [*self._arrays, *self._header_keys]))
        found, lossy = self.cursor.seek(re.compile(rb'"(?:%s)"\s*+:' % wanted.encode()))
        if not (found or closed or self.cursor.ends_with(b"}")):
            raise Incomplete
        # Away from the list of events, what looks like an event is a log line about one.
        in_the_list = last_key in self._arrays or last_key in _EVENT_KEYS
        lost = lossy and (in_the_list or not (found or self.reader))
        self._tally.add("unreadable" if lost else "repaired")
        return found
