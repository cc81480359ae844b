"""Reads the blocks of an Avro container that may be cut short or damaged.

fastavro's own reader stops at the first bad block, and believes any length that it reads.
"""

import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal

import fastavro

from kerneltide.log.recording.sniff import MAGIC

FORMAT_VERSION = 1
VERSION_KEY = "kerneltide.recording.version"
EMPTY_KEY = "kerneltide.recording.empty"

MAX_BLOCK_BYTES = 64 << 20
_MAX_HEADER_BYTES = 1 << 20
_SYNC_BYTES = 16
_SEARCH_BYTES = 1 << 20
#: What fastavro raises for bytes that do not follow their schema.
MALFORMED = (EOFError, ValueError, LookupError, TypeError, OverflowError, MemoryError, zlib.error)

Damage = Literal["truncated", "unreadable"]


class Container:
    """The constructor raises `ValueError` with the cause if the header is not usable."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        head = io.BytesIO(file.read(_MAX_HEADER_BYTES))
        if head.read(len(MAGIC)) != MAGIC:
            raise ValueError("it is not an Avro container; to read traces, use `analyze`")
        try:
            self.metadata: dict[str, bytes] = _read(head, {"type": "map", "values": "bytes"})
            self._sync = head.read(_SYNC_BYTES)
        except MALFORMED:
            self._sync = b""
        if len(self._sync) < _SYNC_BYTES:
            raise ValueError("its header is cut short or damaged")
        self._codec = self.metadata.get("avro.codec", b"null")
        if self._codec not in (b"null", b"deflate"):
            raise ValueError(f"its Avro codec is {self._codec[:20]!r}, not null or deflate")
        file.seek(head.tell())

    def rows(self, schema: Any) -> Iterator[dict[str, Any] | Damage]:
        """Yield each whole row, and a word for each stretch that holds none."""
        while True:
            start = self._file.tell()
            if not self._file.read(1):
                return
            self._file.seek(start)
            try:
                count, data = self._block()
            except MALFORMED:
                found = self._skip_past_sync(start)
                yield "unreadable" if found else "truncated"
                continue
            try:
                block = io.BytesIO(data)
                for _ in range(count):
                    yield _read(block, schema)
                if block.read(1):
                    yield "unreadable"
            except MALFORMED:
                yield "unreadable"

    def _block(self) -> tuple[int, bytes]:
        count, size = _read(self._file, "long"), _read(self._file, "long")
        if not 0 <= size <= MAX_BLOCK_BYTES:
            raise ValueError("block size")
        data = self._file.read(size)
        if self._file.read(_SYNC_BYTES) != self._sync:
            raise ValueError("sync marker")
        if self._codec == b"deflate":
            data = zlib.decompressobj(-15).decompress(data, MAX_BLOCK_BYTES)
        if not 0 <= count <= len(data):
            raise ValueError("row count")
        return count, data

    def _skip_past_sync(self, at: int) -> bool:
        while True:
            self._file.seek(at)
            chunk = self._file.read(_SEARCH_BYTES)
            if (found := chunk.find(self._sync)) >= 0:
                self._file.seek(at + found + _SYNC_BYTES)
                return True
            if len(chunk) < _SEARCH_BYTES:
                return False
            at += _SEARCH_BYTES - _SYNC_BYTES


def _read(stream: BinaryIO, schema: Any) -> Any:
    return fastavro.schemaless_reader(stream, schema, None)
