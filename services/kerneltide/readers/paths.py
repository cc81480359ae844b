"""Finds the files of a job folder, and what their paths say about them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kerneltide.base.errors import InputError

_BEFORE_RANK = r"(?i)(?<![a-z])rank[-_=]?"
#: What makes a file or a folder one rank's own, such as "rank3" or "Rank_03".
RANK_MARK = re.compile(_BEFORE_RANK + r"\d+")
_RANK = re.compile(_BEFORE_RANK + r"(\d{1,9})(?!\d)")
#: Far enough up for `rank3/plugins/profile/trace.json`, and no further into the user's folders.
_RANK_DEPTH = 4
#: The run's prefix, and the table.
ROCPROF_TABLE = re.compile(
    r"(.*?)(agent_info|(?:kernel|memory_copy|hip_api|hsa_api|marker_api)_trace)\.csv(?:\.gz)?"
)
_ROCPD = re.compile(r"(.*)results\.db(?:\.gz)?")
#: JAX and TensorFlow write this beside an XPlane file, and cut it short if it is long.
_FOR_VIEWER = re.compile(r"(.*)\.trace\.json(?:\.gz)?")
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
    for name in sorted(os.listdir(folder), key=natural_key):
        path = folder / name
        if name.startswith(".") or name.endswith(_UNFINISHED) or covering_file(path):
            continue
        if os.path.isdir(path):
            if not os.access(path, os.R_OK | os.X_OK):
                # Reading it reports the cause, without hiding the other files.
                yield path
            elif not Path(real).is_relative_to(os.path.realpath(path)):
                yield from _walk(path, visited)
        elif os.path.isfile(path) or not os.path.exists(path):
            yield path


def covering_file(path: Path) -> Path | None:
    """The file of the same run with which this one's events come in, if there is one."""
    if path.name == "perfetto_trace.json.gz":
        return next(path.parent.glob("*.xplane.pb*"), None)
    if match := ROCPROF_TABLE.fullmatch(path.name):
        leads = ["results.json"] + ["kernel_trace.csv"] * (match[2] != "kernel_trace")
    elif match := _ROCPD.fullmatch(path.name):
        leads = ["results.json", "kernel_trace.csv"]
    elif match := _FOR_VIEWER.fullmatch(path.name):
        leads = [".xplane.pb"]
    else:
        return None
    others = (path.with_name(match[1] + lead + packed) for lead in leads for packed in ("", ".gz"))
    return next(filter(os.path.lexists, others), None)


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
