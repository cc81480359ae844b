"""Reads a recording: all of it that is whole."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.log.recording.compatibility import readable_schema
from kerneltide.log.recording.container import EMPTY_KEY, FORMAT_VERSION, VERSION_KEY, Container
from kerneltide.log.recording.entry import Entry, Progress, RecordedMessage, select
from kerneltide.log.recording.selection import Selection
from kerneltide.wire.codec import WireError, codec_for


def read_recording(
    path: Path, selection: Selection, notices: list[Notice], progress: Progress = None
) -> Iterator[Entry]:
    """Yield the selected messages in the order recorded. Damage is added to `notices`."""
    name = str(path)
    try:
        if path.is_fifo():
            raise InputError(f"{path}: a recording cannot be read from a pipe; save it to a file")
        with path.open("rb") as file:
            size = path.stat().st_size
            for entry in select(entries_of(file, name, notices), selection, name, notices):
                if progress:
                    progress(file.tell(), size)
                yield entry
    except OSError as error:
        raise InputError(f"{path}: cannot read the recording: {error.strerror or error}") from None


def entries_of(file: BinaryIO, name: str, notices: list[Notice]) -> Iterator[Entry]:
    container, schema = _open(file, name)
    damage: Counter[str] = Counter()
    ended = container.metadata.get(EMPTY_KEY) == b"true"
    whole = 0
    for row in container.rows(schema):
        if isinstance(row, str):
            damage[row] += 1
            continue
        ended = bool(row.get("last"))
        try:
            entry = Entry.from_row(row)
        except WireError:
            damage["unreadable"] += 1
            continue
        whole += 1
        yield entry
    if damage["unreadable"]:
        notices.append(notice(name, "unreadable", damage["unreadable"]))
    if damage["truncated"] or not ended:
        notices.append(notice(name, "truncated", 1, f"Whole messages: {whole:,}."))


def _open(file: BinaryIO, name: str) -> tuple[Container, Any]:
    try:
        container = Container(file)
        text = container.metadata.get("avro.schema", b"")
        # Avro tools that copy a file keep its schema, but not always its other metadata.
        if RecordedMessage.__name__.encode() not in text:
            raise ValueError("it is an Avro file of something else")
        version = container.metadata.get(VERSION_KEY, b"1")
        if not (version.isdigit() and len(version) < 10):
            raise ValueError("its format version is damaged")
        if int(version) > FORMAT_VERSION:
            raise InputError(
                f"{name}: the recording has format {int(version)} and this kerneltide reads up "
                f"to {FORMAT_VERSION}: upgrade kerneltide"
            )
        return container, readable_schema(text, codec_for(RecordedMessage).schema)
    except ValueError as error:
        raise InputError(f"{name}: not a usable recording: {error}") from None
