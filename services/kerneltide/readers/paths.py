"""Finds the files of a job folder, and what their paths say about them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kerneltide.events.errors import InputError

_RANK = re.compile(r"(?<![a-z])rank[-_=]?(\d{1,9})(?!\d)", re.IGNORECASE)
#: Far enough up for `rank3/plugins/profile/trace.json`, and no further into the user's folders.
_RANK_DEPTH = 4
_UNFINISHED = (".tmp", ".part", ".crdownload")


def discover(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """List files as given, and those under a folder in natural order; each file once."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        try:
            path.stat()
            files = list(_walk(path, set())) if path.is_dir() else [path]
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if not files:
            raise InputError(f"{path}: the folder holds no trace files")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _walk(folder: Path, visited: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    for path in sorted(folder.iterdir(), key=lambda path: natural_key(path.name)):
        if path.name.startswith(".") or path.name.endswith(_UNFINISHED):
            continue
        if os.path.isdir(path):
            if not os.access(path, os.R_OK | os.X_OK):
                # Reading it reports the cause, without hiding the other files.
                yield path
            elif not Path(real).is_relative_to(os.path.realpath(path)):
                yield from _walk(path, visited)
        elif os.path.isfile(path) or not os.path.exists(path):
            yield path


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Order "rank2" before "rank10"."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def rank_in(path: Path) -> int:
    """The rank in the file's name or in the nearest folder that has one, or else -1."""
    for part in reversed(Path(os.path.abspath(path)).parts[-_RANK_DEPTH:]):
        if match := _RANK.search(part):
            return int(match[1])
    return -1
