"""What traces, recordings and workbooks are all reduced to."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kerneltide.analysis.result import CaptureResult
from kerneltide.base.names import stem
from kerneltide.columns.table import Array
from kerneltide.measure.scope import Measure, Scope

if TYPE_CHECKING:
    from kerneltide.slowdown.explanation import StepProfile

#: TraceLens's names for the fields of a `Timeline`, in their order.
TYPES = (
    "computation_time",
    "exposed_comm_time",
    "exposed_memcpy_time",
    "busy_time",
    "idle_time",
    "total_time",
    "total_comm_time",
    "total_memcpy_time",
)

# A cell holds 32,767 UTF-16 units, and a character takes up to two.
_NAME_CHARACTERS = 16_000

#: Milliseconds by type.
Times = dict[str, float]


class Unit(StrEnum):
    STEP = "step"
    CAPTURE = "capture"


class Key(NamedTuple):
    """What GPU time is spent on. A part that is not known is empty."""

    kernel: str = ""
    operator: str = ""
    shapes: str = ""


class Moment(NamedTuple):
    """What the ranks of a job do together: one step, or one whole capture."""

    round: int = 0
    number: int = -1
    bucket: str = ""


@dataclass(frozen=True)
class Samples:
    """One row for each moment: the observations from which means and noise come."""

    moments: list[Moment] = field(default_factory=list)
    length_ms: Array = field(default_factory=lambda: np.zeros(0))
    computation_ms: Array = field(default_factory=lambda: np.zeros(0))
    keys: list[Key] = field(default_factory=list)
    #: By moment and key.
    time_ms: Array = field(default_factory=lambda: np.zeros((0, 0)))
    #: GPU events of each key in a mean moment; NaN where not known.
    events: Array = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.moments)

    def take(self, rows: Sequence[int]) -> "Samples":
        at = np.array(rows, np.intp)
        return replace(
            self,
            moments=[self.moments[row] for row in rows],
            length_ms=self.length_ms[at],
            computation_ms=self.computation_ms[at],
            time_ms=self.time_ms[at],
        )

    def scaled(self, factor: float) -> "Samples":
        return replace(
            self,
            length_ms=self.length_ms * factor,
            computation_ms=self.computation_ms * factor,
            time_ms=self.time_ms * factor,
            events=self.events * factor,
        )

    def by(self, coarser: Callable[[Key], Key]) -> "Samples":
        """Add up the keys that `coarser` makes equal, and drop those that it makes empty."""
        places = {Key(): 0}
        column = np.array([places.setdefault(coarser(k), len(places)) for k in self.keys], np.intp)
        time_ms = np.zeros((len(places), len(self)))
        np.add.at(time_ms, column, self.time_ms.T)
        events = np.bincount(column, self.events, len(places))
        return replace(self, keys=list(places)[1:], time_ms=time_ms[1:].T, events=events[1:])


def by_kernel(key: Key) -> Key:
    return Key(kernel=key.kernel)


def by_operator(key: Key) -> Key:
    return Key(operator=key.operator)


def by_shapes(key: Key) -> Key:
    return Key("", key.operator, key.shapes) if key.operator else Key()


@dataclass(frozen=True, kw_only=True)
class Piece:
    """One GPU in one capture, or one rank of a workbook."""

    path: str
    #: The same for copies of one capture; empty where that cannot be told.
    identity: str = ""
    rank: int = -1
    #: Tells GPUs apart where the rank does not.
    gpu: tuple[str | int, ...] = ()
    world_size: int = 0
    models: tuple[str, ...] = ()
    simulated: bool = False
    #: What it can be grouped by, besides its folders.
    labels: dict[str, str] = field(default_factory=dict)
    #: None without GPU events.
    times: Times | None = None
    samples: dict[Unit, Samples] = field(default_factory=dict)
    #: None for a workbook.
    capture: CaptureResult | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """One configuration, over all of its ranks."""

    name: str
    config: dict[str, str]
    ranks: dict[int, Times]
    world_size: int
    #: As ranges, such as "2-5, 7".
    missing_ranks: str
    models: list[str]
    simulated: bool
    #: Averaged over the GPUs.
    samples: dict[Unit, Samples]
    #: A workbook has none.
    captures: list[CaptureResult]
    #: Those with Python stacks, including any that are left out of `captures` for having them.
    with_stacks: Sequence[CaptureResult] = ()
    #: The paths of those with many bad GPU records.
    damaged: tuple[str, ...] = ()
    notes: list[str]
    #: Only for a side of a comparison: stretches of all its steps, and how many steps those are.
    wall: Samples = field(default_factory=Samples)
    wall_steps: int = 0
    profile: "StepProfile | None" = None

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.captures)

    def scope_for(self, measure: Measure[Any, Any]) -> Scope:
        return Scope(self.with_stacks) if measure.needs_stacks and self.with_stacks else self.scope


def kernel_key(kernel: str, operator: str = "", shapes: str = "") -> Key:
    return Key(storable(stem(kernel)), storable(operator), storable(shapes))


@lru_cache(16_384)
def storable(name: str) -> str:
    """Make a name such that it comes back from a workbook unchanged, and stays distinct."""
    if not name.isprintable():
        name = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)
    if len(name) > _NAME_CHARACTERS:
        digest = hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
        name = f"{name[: _NAME_CHARACTERS - 10]}…#{digest}"
    return name.strip()


def whole_capture(times: Times, work: dict[Key, tuple[float, float]]) -> Samples:
    """Make the one sample of a capture, from milliseconds and GPU events by key."""
    time_ms, events = np.array(list(work.values()), float).reshape(-1, 2).T
    length_ms, computation_ms = np.array([[times["total_time"]], [times["computation_time"]]])
    return Samples([Moment()], length_ms, computation_ms, list(work), time_ms[None, :], events)
