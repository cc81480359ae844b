"""Goes through the top level of a JSON file, whose keys say which profiler wrote it."""

import re

from kerneltide.events.capture import Capture
from kerneltide.events.vendors import VendorTable
from kerneltide.readers.content import Chunks
from kerneltide.readers.formats import kineto_header
from kerneltide.readers.formats.kineto import KinetoReader
from kerneltide.readers.formats.kineto_events import EVENTS, Event
from kerneltide.readers.json.cursor import Cursor, Incomplete, Malformed
from kerneltide.readers.limits import Refused
from kerneltide.readers.reading import NotATrace, Tally

_WANTED_KEY = re.compile(
    rb'"(?:traceEvents|%s)"\s*+:' % "|".join(sorted(kineto_header.KEYS)).encode()
)
_EVENT_LIST = re.compile(rb'\[\s*+\{.*?"ph"\s*+:', re.DOTALL)
_TVM_KEYS = ("calls", "device_metrics", "configuration")
_KNOWN = "it is JSON, but no PyTorch, rocprofv3 or TVM profile"


class Document:
    def __init__(
        self, chunks: Chunks, vendors: VendorTable, tally: Tally, keep_ids: bool = False
    ) -> None:
        self._cursor = Cursor(chunks, tally)
        self._tally = tally
        self._header: kineto_header.Header = {}
        self._has_event_list = False
        self._has_schema = False
        self._tvm: dict[str, bytes] = {}
        self._other: list[Capture] | None = None
        self.kineto = KinetoReader(vendors, tally, keep_ids)

    def read(self) -> list[Capture]:
        first = self._cursor.next_byte()
        try:
            if first == b"[":
                self._bare_events()
            else:
                self._members()
        except Incomplete:
            self._tally.stopped_early()
        except Malformed:
            raise Refused("it is not well-formed JSON") from None
        captures = self._captures()
        if not captures and first not in (b"{", b"["):
            raise Refused("it is not JSON" if first else "the file is empty but for white space")
        if self._tally.counts["truncated"] or self._tally.counts["unreadable"]:
            if not any(len(capture.cpu) or len(capture.gpu) for capture in captures):
                raise self._broken()
        elif not captures:
            damaged = self._tally.counts["repaired"] and self._looks_like_kineto
            raise self._broken() if damaged else NotATrace(_KNOWN)
        return captures

    def _captures(self) -> list[Capture]:
        if self._other is not None:
            return self._other
        if "calls" in self._tvm and not self._has_event_list:
            from kerneltide.readers.formats import tvm

            return tvm.read(self._tvm, self._tally)
        if not (self._has_event_list or self.kineto.saw_events):
            return []
        capture = self.kineto.finish(self._header)
        is_foreign = self.kineto.saw_events and not (self._header or self._has_schema)
        if is_foreign and not (len(capture.cpu) or len(capture.gpu) or self._tally.counts):
            raise NotATrace("it has trace events, but no operator, API call or GPU event")
        return [capture]

    def _broken(self) -> Refused:
        if self._tally.counts["truncated"] and not self._tally.counts["unreadable"]:
            return Refused("the file is truncated before its first whole event")
        return Refused("the file is damaged, and no trace event could be read from it")

    def _bare_events(self) -> None:
        if not self._cursor.looks_at(_EVENT_LIST):
            self._cursor.skip()
            return
        self._events()
        if self._cursor.next_byte():
            self._tally.add("unreadable", 1, "Text follows the end of the trace.")

    def _events(self) -> None:
        for events in self._cursor.records(EVENTS):
            self.kineto.add(events)

    def _members(self) -> None:
        """Log lines in a header can be damaged in any way, so look for the next key we want."""
        keys, key = self._cursor.keys(), ""
        while True:
            try:
                for key in keys:
                    if key == "traceEvents" and self._has_event_list:
                        self._tally.add("unreadable", 1, "A second trace follows the first.")
                        return
                    self._member(key)
            except Malformed:
                closed = False
            else:
                closed, follows = True, self._cursor.next_byte()
                is_json_lines = follows == b"{" and not self._looks_like_kineto
                if not follows or is_json_lines:
                    return
            if not self._resume(closed, key):
                return
            keys = self._cursor.remaining_keys()

    @property
    def _looks_like_kineto(self) -> bool:
        return self._has_event_list or self._has_schema or bool(self._header)

    def _resume(self, closed: bool, last_key: str) -> bool:
        found, lossy = self._cursor.seek(_WANTED_KEY)
        if not (found or closed or self._cursor.ends_with(b"}")):
            raise Incomplete
        # Away from the list of events, what looks like an event is a log line about one.
        in_the_list = last_key == "traceEvents" or last_key in Event.__struct_fields__
        lost = lossy and (in_the_list or not (found or self._has_event_list))
        self._tally.add("unreadable" if lost else "repaired")
        return found

    def _member(self, key: str) -> None:
        if key == "traceEvents" and self._cursor.next_byte() == b"[":
            self._has_event_list = True
            self._events()
        elif key in kineto_header.KEYS:
            self._header.setdefault(key, self._cursor.decoded())
        elif key == "rocprofiler-sdk-tool":
            from kerneltide.readers.formats import rocprof_json

            self._other = rocprof_json.read(self._cursor, self._tally)
        elif key in _TVM_KEYS and not self._has_event_list:
            self._tvm[key] = self._cursor.value()
        elif key == "nodes" and self._has_schema and not self._has_event_list:
            raise NotATrace(
                "it is a PyTorch execution trace, which has no times; "
                "join it to its profiler trace with `kerneltide link`"
            )
        else:
            self._has_schema = self._has_schema or key in ("schema", "schemaVersion")
            self._cursor.skip()
