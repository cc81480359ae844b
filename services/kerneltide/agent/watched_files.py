"""Lists a watched folder, and remembers which of its files need no second look."""

import logging
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from kerneltide.agent.naming import SIDECAR, is_sidecar
from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import KerneltideError
from kerneltide.readers.paths import ROCPROF_TABLE

Outcome = Literal["shipped", "skipped", "set_aside"]
_UNFINISHED = (".tmp", ".part", ".crdownload")
_ROCPROF_WHOLE = re.compile(r"(.*?)results\.(?:json|db)(?:\.gz)?")
_logger = logging.getLogger(__name__)


class Stamp(NamedTuple):
    size_bytes: int
    modified_ns: int
    #: The last change to its permissions, its sidecars or the other files of its rocprofv3 run.
    #: Such a change makes a new file wait, and brings back one that was set aside.
    context_ns: int


class Handled(msgspec.Struct, array_like=True):
    stamp: Stamp
    outcome: Outcome


class State(msgspec.Struct):
    version: Literal[1] = 1
    files: dict[str, Handled] = {}
    #: The path template under which files were set aside.
    template: str = ""

    @classmethod
    def read(cls, path: Path) -> "State":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            _logger.warning("%s: unreadable, so files are sent again: %s", path, error)
            return cls()

    def write(self, path: Path) -> None:
        try:
            with atomic_output(path) as file:
                file.write(msgspec.json.encode(self))
        except KerneltideError as error:
            _logger.warning("a restart may send files again: %s", error)


def list_files(root: Path, skip: Path) -> Iterator[tuple[str, Stamp]]:
    """Name each file by text that JSON can hold, even if its path is not UTF-8."""
    skip = skip.resolve()
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(f for f in folders if f[0] != "." and Path(parent, f).resolve() != skip)
        sidecars = {n: modified_ns(Path(parent, n)) for n in names if n.endswith(SIDECAR)}
        runs: dict[str | None, int] = {}
        for name in names:
            if (run := rocprof_run(name)) is not None:
                runs[run] = max(runs.get(run, 0), modified_ns(Path(parent, name)))
        for name in sorted(names):
            path = Path(parent, name)
            if name[0] == "." or name.endswith(_UNFINISHED) or is_sidecar(path):
                continue
            try:
                status = path.stat()
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                sidecars_ns = max(sidecars.get(SIDECAR, 0), sidecars.get(f"{name}.{SIDECAR}", 0))
                # A sum, since a sidecar that is copied in may keep an old time.
                context_ns = status.st_ctime_ns + sidecars_ns + runs.get(rocprof_run(name), 0)
                stamp = Stamp(status.st_size, status.st_mtime_ns, context_ns % 2**63)
                yield key_of(path.relative_to(root)), stamp


def rocprof_run(name: str) -> str | None:
    """The prefix that the files of one rocprofv3 run share."""
    match = ROCPROF_TABLE.fullmatch(name) or _ROCPROF_WHOLE.fullmatch(name)
    return match[1] if match else None


def same_run(path: Path, *endings: str) -> list[Path]:
    """Find the files of `path`'s rocprofv3 run that end so, gzipped or not."""
    if (run := rocprof_run(path.name)) is None:
        return []
    others = (path.with_name(run + ending + packed) for ending in endings for packed in ("", ".gz"))
    return [other for other in others if other != path and os.path.isfile(other)]


def key_of(relative_path: Path) -> str:
    return os.fsencode(relative_path).decode("latin-1")


def path_of(key: str) -> Path:
    return Path(os.fsdecode(key.encode("latin-1")))


def modified_ns(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
