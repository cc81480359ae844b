"""Lists a watched folder, and remembers which of its files need no second look."""

import logging
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from kerneltide.agent.naming import SIDECAR, is_sidecar
from kerneltide.events.atomic import atomic_output
from kerneltide.events.errors import KerneltideError

Outcome = Literal["shipped", "skipped", "set_aside"]
_UNFINISHED = (".tmp", ".part", ".crdownload")
_logger = logging.getLogger(__name__)


class Stamp(NamedTuple):
    size_bytes: int
    modified_ns: int
    #: That of its sidecars, so that mending one brings back a file that was set aside.
    sidecars_ns: int


class Handled(msgspec.Struct, array_like=True):
    stamp: Stamp
    outcome: Outcome


class State(msgspec.Struct):
    version: Literal[1] = 1
    files: dict[str, Handled] = {}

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
                key = os.fsencode(path.relative_to(root)).decode("latin-1")
                yield key, Stamp(status.st_size, status.st_mtime_ns, sidecars_ns)


def path_of(key: str) -> Path:
    return Path(os.fsdecode(key.encode("latin-1")))


def modified_ns(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
