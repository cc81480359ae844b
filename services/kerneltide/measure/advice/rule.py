"""What a rule is: it proposes a change to one window, and words what it found in many."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec

from kerneltide.base.plain import shortened
from kerneltide.columns.scans import NO_ROWS
from kerneltide.columns.table import Array
from kerneltide.measure.simulation import NAME_WIDTH

if TYPE_CHECKING:
    from kerneltide.measure.advice.facts import Facts

#: The least gain that is listed, as a share of the time. It trades a short list against a full one.
WORTH_FIXING = 0.01


class Case(msgspec.Struct, frozen=True):
    """The events that a rule found at one place in the code."""

    #: What the rule's sentences name, such as an operator or a kind of copy.
    subject: str
    owner: str
    function: str
    time_ns: int
    #: What is left of `time_ns` after the fix.
    after_ns: int
    count: int
    size_bytes: int


class Fix(msgspec.Struct, frozen=True):
    """A change to a window, for the simulator to try."""

    #: Called only if the fix turns out to matter.
    cases: Callable[[], Sequence[Case]]
    #: Rows of the window's `gpu`, and how much shorter each becomes.
    shortened: Array = NO_ROWS
    cut_ns: Array = NO_ROWS
    #: Rows of `gpu` that the host no longer launches one by one.
    unlaunched: Array = NO_ROWS
    #: Rows of `gpu` that become part of another kernel, and so have no launch and no gap either.
    fused: Array = NO_ROWS
    #: Rows of the window's `host` that take no time any more.
    skipped: Array = NO_ROWS
    #: Rows of `host` that no longer wait for the GPU.
    unblocked: Array = NO_ROWS


class Found(msgspec.Struct, frozen=True):
    """A rule's cases over many windows, longest first, and their sums."""

    cases: Sequence[Case]
    time_ns: int
    after_ns: int
    count: int
    size_bytes: int
    #: The time for launches that the fix takes off the host, without what the profiler adds.
    host_ns: int

    @property
    def subjects(self) -> list[str]:
        """Longest first."""
        times_ns = Counter[str]()
        for case in self.cases:
            times_ns[case.subject] += case.time_ns
        return [subject for subject, _ in times_ns.most_common() if subject] or [""]

    def named(self, count: int = 3) -> str:
        """The first subjects, as a list in a sentence."""
        subjects = self.subjects
        names = [shortened(subject, NAME_WIDTH) for subject in subjects[:count]]
        *firsts, last = names + ["others"] * (len(subjects) > count)
        return f"{', '.join(firsts)} and {last}" if firsts else last


class Rule(msgspec.Struct, frozen=True):
    #: Its key in summaries and in JSON. It must never change.
    name: str
    #: The problem, in a few words.
    title: str
    #: Runs for every window, so it returns None as early as it can.
    find: Callable[["Facts"], Fix | None]
    #: The evidence and the remedy, each in whole sentences.
    words: Callable[[Found], tuple[str, str]]
    least_share: float = WORTH_FIXING
    #: True if it changes only what the host does. It is then not asked where the GPU is kept busy.
    host_only: bool = False
