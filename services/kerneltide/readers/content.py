"""A file's content as chunks: gunzipped where it is gzip, and as UTF-8 where it is text."""

import codecs
import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

from isal import isal_zlib

from kerneltide.readers import limits
from kerneltide.readers.reading import Tally

#: Called with the number of stored bytes read since the last call.
Progress = Callable[[int], None]
Chunks = Iterator[bytes]

#: Small enough to stay in the processor's cache from inflating to decoding.
CHUNK_BYTES = 192 * limits.KIB
HEAD_BYTES = 4096
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 31
_GZIP_TRAILER_BYTES = 8


def peek(chunks: Chunks) -> tuple[bytes, Chunks]:
    """Return the first bytes, and chunks that still begin with them."""
    first = b""
    for chunk in chunks:
        first += chunk
        if len(first) >= HEAD_BYTES:
            break
    return first[:HEAD_BYTES], chain([first] if first else [], chunks)


def unpacked(file: BinaryIO, tally: Tally, progress: Progress | None = None) -> Chunks:
    stored_bytes = 0

    def stored() -> Chunks:
        nonlocal stored_bytes
        while chunk := file.read(CHUNK_BYTES):
            stored_bytes += len(chunk)
            limits.check_file_bytes(stored_bytes)
            if progress:
                progress(len(chunk))
            yield chunk

    def bounded(chunks: Chunks) -> Chunks:
        inflated_bytes = 0
        for chunk in chunks:
            inflated_bytes += len(chunk)
            limits.check_inflation(stored_bytes, inflated_bytes)
            yield chunk

    chunks = stored()
    # Twice, for a trace that was gzipped again on its way to an archive.
    for _ in range(2):
        head, chunks = peek(chunks)
        if head.startswith(GZIP_MAGIC):
            chunks = bounded(_gunzipped(chunks, tally))
    return chunks


def _gunzipped(chunks: Chunks, tally: Tally) -> Chunks:
    """Unlike a gzip file object, hand over all that precedes a cut or a fault."""
    member = None
    try:
        for data in _slices(chunks, 32 * limits.KIB):
            while member or (data := data.lstrip(b"\0")):
                member = member or isal_zlib.decompressobj(_GZIP_WINDOW)
                if inflated := member.decompress(data, CHUNK_BYTES):
                    yield inflated
                data = member.unconsumed_tail
                if member.eof:
                    data, member = member.unused_data, None
                elif not data and not inflated:
                    break
    except isal_zlib.error:  # type: ignore[misc]
        tally.add("unreadable", 1, "The gzip stream is corrupt or fails its checksum.")
        return
    if member:
        tally.stopped_early()


def _slices(chunks: Chunks, size_bytes: int) -> Chunks:
    """The last bytes go alone: a call that meets a wrong checksum discards its output."""
    for chunk in chunks:
        end = max(0, len(chunk) - _GZIP_TRAILER_BYTES)
        for at in range(0, end, size_bytes):
            yield chunk[at : min(at + size_bytes, end)]
        yield chunk[end:]


def as_utf8(chunks: Chunks) -> Chunks:
    head, chunks = peek(chunks)
    # Leading zero bytes are a block that was never written. They are not taken for UTF-32.
    encoding = "utf-8" if head.startswith(b"\0\0\0") else json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return chain([next(chunks, b"").removeprefix(codecs.BOM_UTF8)], chunks)
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
