"""Tells a recording from a trace, without loading Avro."""

from pathlib import Path

MAGIC = b"Obj\x01"


def is_recording(path: Path | str) -> bool:
    """True for any Avro container: no trace is one, and reading it says what else it may be."""
    try:
        if not Path(path).is_file():
            return False
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False
