"""What a reader is given and returns, and the tally of what it had to mend or leave out."""

import shlex
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable


class Reading(NamedTuple):
    captures: list[Capture]
    notices: list[Notice]


class RecordIds(NamedTuple):
    """For each row of a capture's host table, the ids by which an execution trace knows it."""

    record_function: Array
    external: Array


class NotATrace(InputError):
    """The file is sound, but it is something else than a trace."""


class Tally:
    """Counts by reason. Details are our own words: a file's text may hold secrets."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._details: dict[str, str] = {}

    def add(self, code: str, count: int = 1, detail: str = "") -> None:
        if count:
            self.counts[code] += count
            self._details.setdefault(code, detail)

    def stopped_early(self) -> None:
        """Note the cut once, though every layer from gzip upwards runs into it."""
        if not self.counts["truncated"]:
            self.add("truncated")

    def notices(self, path: str) -> list[Notice]:
        return [notice(path, code, self.counts[code], text) for code, text in self._details.items()]


class TraceFile(msgspec.Struct, frozen=True):
    path: Path
    vendors: VendorTable
    tally: Tally = msgspec.field(default_factory=Tally)
    #: Where this is a list, a reader that knows the ids adds those of each capture to it.
    record_ids: list[RecordIds] | None = None

    @property
    def quoted_path(self) -> str:
        """For a command that a message suggests."""
        return shlex.quote(str(self.path))
