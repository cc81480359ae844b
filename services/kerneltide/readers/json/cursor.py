"""Walks through a JSON document of any size while holding about one chunk of it."""

import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

from kerneltide.readers import content, limits
from kerneltide.readers.json.repair import UNDECODABLE, repair, repair_names
from kerneltide.readers.json.scanner import OVERLAP_BYTES, Scanner
from kerneltide.readers.reading import Tally

T = TypeVar("T")

_KEY = re.compile(rb'"((?:[^"\\]|\\.){0,4000}+)"\s*+:')
_BETWEEN_OBJECTS = re.compile(rb'\}\s*+,\s*+\{\s*+"')
# msgspec cannot decode a prefix, but its errors say where a value ended or that it was cut short.
# pyproject.toml allows only versions with this wording, and tests/readers/test_cursor.py checks it.
_CUT_SHORT = "truncated"
_STOPPED_AT = re.compile(r"trailing characters \(byte (\d+)\)")
_ANY = msgspec.json.Decoder(msgspec.Raw)
_ANY_LIST = msgspec.json.Decoder(list[msgspec.Raw])
_BATCH_RECORDS = 2048


class Incomplete(Exception):
    """The document stops early."""


class Malformed(Exception):
    """The text at the cursor is not what JSON allows there."""


def decoded(value: bytes) -> Any:
    """Turn sound JSON into Python objects; None if it has a number that none can hold."""
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return None


class Records(Generic[T]):
    """How to decode an array of objects, and the keys by which to find one after damage.

    A batch whose objects all fit the stricter type `common` is decoded as that, which is faster.
    """

    def __init__(self, kind: type[T], first_keys: str, common: type[T] | None = None) -> None:
        self.common = msgspec.json.Decoder(list[common]) if common else None  # type: ignore[valid-type]
        self.one = msgspec.json.Decoder(kind)
        self.many: msgspec.json.Decoder[list[T]] = msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
        record = rb'\{(?<![:\[]\{)(?<![:\[] \{)\s*+"(?:%s)"\s*+:' % first_keys.encode()
        array_end = rb'\}[\s,]*+\]\s*+(?:,\s*+"\w++"\s*+:|\}?\s*+\Z)'
        record_goes_on = rb'(?:[\s,]*+\{)?\s*+"(?:%s)' % first_keys.encode()
        self.stray_bracket = re.compile(rb'\](?:%s|\s*+\w{0,8}+)"\s*+:' % record_goes_on)
        self.resume = re.compile(record + b"|" + array_end)


class Cursor(Scanner):
    """Methods raise `Incomplete` where the document stops early."""

    def __init__(self, chunks: content.Chunks, tally: Tally) -> None:
        super().__init__(chunks)
        self._tally = tally
        self._searched_bytes = 0

    def keys(self) -> Iterator[str]:
        """Yield the keys of an object. The caller consumes each value."""
        if not self.take(b"{"):
            raise Malformed if self.next_byte() else Incomplete
        yield from self.remaining_keys()

    def remaining_keys(self) -> Iterator[str]:
        while not self.take(b"}"):
            self._hold(OVERLAP_BYTES)
            if not (match := _KEY.match(self._text, self._at)):
                cut = self._final and self._text.find(b"}", self._at) < 0
                raise Incomplete if cut else Malformed
            self._at = match.end()
            yield match[1].decode(errors="replace")

    def value(self) -> bytes:
        """Consume one value of moderate size, and return it as sound JSON."""
        self.next_byte()
        try:
            end = self._sound_end(limits.MAX_EVENT_BYTES)
            if end is None:
                raise limits.event_too_large()
            value = bytes(self._text[self._at : end])
            value.decode()
        except (Malformed, UnicodeDecodeError):
            value, end = self._repaired()
            self._tally.add("repaired")
        self._at = end
        return value

    def skip(self, depth: int = 0) -> None:
        """Pass one sound value of any size."""
        if depth > limits.MAX_NESTING:
            raise limits.too_deep()
        if not (first := self.next_byte()):
            raise Incomplete
        nested = first in (b"[", b"{")
        end = self._sound_end(content.CHUNK_BYTES if nested else limits.MAX_EVENT_BYTES)
        if end is not None:
            self._at = end
        elif first == b"{":
            for _ in self.keys():
                self.skip(depth + 1)
        elif self.take(b"["):
            self._skip_items(depth + 1)
        else:
            raise limits.event_too_large()

    def _skip_items(self, depth: int) -> None:
        while not self.take(b"]"):
            self._hold(content.CHUNK_BYTES // 2)
            text = self._text
            guesses = self._last_boundary(), text.rfind(b"],"), text.rfind(b",") - 1
            if not any(end > self._at and self._all_at_once(_ANY_LIST, end) for end in guesses):
                while self._text is text and self.next_byte() != b"]":
                    self.skip(depth)

    def records(self, records: Records[T]) -> Iterator[list[T]]:
        """Consume an array of objects, a chunk at a time."""
        if not self.take(b"["):
            raise Malformed if self.next_byte() else Incomplete
        while not self._take_end(records):
            self._hold(content.CHUNK_BYTES // 2)
            end = self._last_boundary()
            if end > self._at and (
                batch := (records.common and self._all_at_once(records.common, end))
                or self._all_at_once(records.many, end)
                or self._with_names_repaired(records.many, end)
            ):
                yield batch
            else:
                yield from self._one_by_one(records)

    def _take_end(self, records: Records[T]) -> bool:
        """A bracket with more records after it is damage, and must not hide them."""
        if self.next_byte() == b"]":
            self._hold(OVERLAP_BYTES)
            if not records.stray_bracket.match(self._text, self._at):
                return self.take(b"]")
            self._at += 1
            self._tally.add("repaired")
        return False

    def _last_boundary(self) -> int:
        """Guess which brace closes the last whole object. Only a right guess can decode."""
        end = self._text.rfind(b"}", self._at)
        while end >= 0 and not _BETWEEN_OBJECTS.match(self._text, end):
            end = self._text.rfind(b"}", self._at, end)
        return end

    def _all_at_once(self, decoder: msgspec.json.Decoder[list[T]], end: int) -> list[T]:
        """Decode the items through position `end`; none if they are not sound as they stand."""
        text, start = self._text, self._at - 1
        covered = text[start], text[end + 1]
        text[start], text[end + 1] = b"[]"
        try:
            batch = decoder.decode(memoryview(text)[start : end + 2])
        except UNDECODABLE:
            return []
        finally:
            text[start], text[end + 1] = covered
        self._at = end + 1
        return batch

    def _with_names_repaired(self, decoder: msgspec.json.Decoder[list[T]], end: int) -> list[T]:
        """Like `_all_at_once`, where only names are damaged. One bad name recurs all through."""
        text, repaired = repair_names(self._text[self._at : end + 1])
        if not repaired:
            return []
        try:
            batch = decoder.decode(b"[%s]" % text)
        except UNDECODABLE:
            return []
        self._tally.add("repaired", repaired)
        self._at = end + 1
        return batch

    def _one_by_one(self, records: Records[T]) -> Iterator[list[T]]:
        """Go on to the end of the array or of the text at hand, whichever is first."""
        text = self._text
        batch: list[T] = []
        try:
            while self._text is text and (first := self.next_byte()) != b"]":
                if not first:
                    raise Incomplete
                if (record := self._record(records)) is not None:
                    batch.append(record)
                if len(batch) >= _BATCH_RECORDS:
                    yield batch
                    batch = []
        except Incomplete:
            yield batch
            raise
        yield batch

    def _record(self, records: Records[T]) -> T | None:
        is_object = self.next_byte() == b"{"
        try:
            if is_object:
                return self._decoded(records.one)
        except Malformed:
            pass
        self._at += 1
        found, lossy = self.seek(records.resume)
        if not found:
            raise Incomplete
        self.take(b"}")
        self._tally.add("unreadable" if is_object or lossy else "repaired")
        return None

    def _decoded(self, decoder: msgspec.json.Decoder[T]) -> T:
        try:
            end = self._sound_end(limits.MAX_EVENT_BYTES)
            if end is None:
                raise limits.event_too_large()
            record = decoder.decode(memoryview(self._text)[self._at : end])
        except (Malformed, *UNDECODABLE):
            mended, end = self._repaired()
            try:
                record = decoder.decode(mended)
            except UNDECODABLE:
                raise Malformed from None
            self._tally.add("repaired")
        self._at = end
        return record

    def _repaired(self) -> tuple[bytes, int]:
        while True:
            value, end, reached = repair(self._text, self._at)
            if self._final or reached + OVERLAP_BYTES < len(self._text):
                break
            if not self._grow(limits.MAX_EVENT_BYTES):
                raise limits.event_too_large()
        self._searched_bytes += reached - self._at
        limits.check_repair_work(self._searched_bytes, self._read_bytes)
        if value is None:
            raise Malformed
        return value, end

    def _sound_end(self, most_bytes: int) -> int | None:
        """Find where the value at the cursor ends; None if it is longer than `most_bytes`."""
        while True:
            try:
                _ANY.decode(memoryview(self._text)[self._at :])
                if self._final:
                    return len(self._text)
            except msgspec.DecodeError as error:
                if stopped := _STOPPED_AT.search(str(error)):
                    return self._checked_end(self._at + int(stopped[1]) - 1)
                cut = _CUT_SHORT in str(error)
                if cut and self._final:
                    raise Incomplete from None
                if not cut and (self._final or len(self._text) - self._at > OVERLAP_BYTES):
                    raise Malformed from None
            if not self._grow(max(most_bytes, OVERLAP_BYTES)):
                return None

    def _checked_end(self, end: int) -> int:
        """A string or number that is followed by neither comma nor bracket was cut short."""
        if self._text[self._at] not in b"{[" and self._text[end] not in b",}]":
            raise Malformed
        return end
