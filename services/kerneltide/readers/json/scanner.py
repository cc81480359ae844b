"""A position in a stream of text, with about one chunk of it at hand."""

import re
from typing import Any

from kerneltide.readers import content, limits
from kerneltide.readers.json.repair import after_space

_LOG_TEXT = re.compile(rb'(?:[^\0-\x08"]++|"(?!(?:ph|ts|dur|cat|args)"))*+')
#: Longer than any match of a pattern that is searched for across chunks.
OVERLAP_BYTES = 8192


class Scanner:
    def __init__(self, chunks: content.Chunks) -> None:
        self._chunks = chunks
        # One byte always precedes the position, as room for an opening bracket.
        self._text = bytearray(b" ")
        self._at = 1
        self._final = False
        self._read_bytes = 0

    def next_byte(self) -> bytes:
        """Pass spaces and commas, and show what follows; nothing at the end."""
        while True:
            self._at = after_space(self._text, self._at)
            if self._at < len(self._text) or not self._read(1):
                return bytes(self._text[self._at : self._at + 1])

    def take(self, byte: bytes) -> bool:
        found = self.next_byte() == byte
        self._at += found
        return found

    def looks_at(self, pattern: re.Pattern[bytes]) -> bool:
        self._hold(limits.MIB)
        return pattern.match(self._text, self._at) is not None

    def ends_with(self, byte: bytes) -> bool:
        return self._final and self._text.rstrip().endswith(byte)

    def seek(self, pattern: re.Pattern[bytes]) -> tuple[bool, bool]:
        """Move to the next match, or to the end of the document.

        Tell whether there was a match, and whether the text passed could have held events.
        """
        lossy = False
        while True:
            safe = len(self._text) - (0 if self._final else OVERLAP_BYTES)
            match = pattern.search(self._text, self._at)
            found = match is not None and match.end() <= safe
            end = match.start() if match and found else max(self._at, safe - OVERLAP_BYTES)
            if self._final and not found:
                end = len(self._text)
            lossy = lossy or not _LOG_TEXT.fullmatch(self._text, self._at, end)
            self._at = end
            if found or self._final:
                return found, lossy
            self._read(content.CHUNK_BYTES)

    def _grow(self, most_bytes: int) -> bool:
        """Double the text at hand, so that trying a long value again stays linear."""
        held = len(self._text) - self._at
        if held > most_bytes:
            return False
        self._read(max(1, min(held, most_bytes - held)))
        return True

    def _hold(self, size_bytes: int) -> None:
        if (missing := size_bytes - len(self._text) + self._at) > 0:
            self._read(missing)

    def _read(self, size_bytes: int) -> bool:
        """Add at least `size_bytes` if there are that many. Decoded records keep the old text."""
        pieces: list[Any] = []
        while size_bytes > 0 and not self._final:
            if (chunk := next(self._chunks, None)) is None:
                self._final = True
            elif chunk:
                pieces.append(chunk)
                size_bytes -= len(chunk)
                self._read_bytes += len(chunk)
        if pieces:
            self._text = bytearray().join([memoryview(self._text)[self._at - 1 :], *pieces])
            self._at = 1
        return bool(pieces)
