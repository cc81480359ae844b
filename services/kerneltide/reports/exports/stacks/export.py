"""Adds up the stacks of any sources, and writes them as folded stacks or for pprof."""

from typing import IO, NamedTuple

from kerneltide.analysis.result import CaptureResult
from kerneltide.analysis.sources import Loader
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.window import Window
from kerneltide.measure.stacks.spent import as_recorded, summed
from kerneltide.measure.stacks.tree import StackTree, merge, whole_tree
from kerneltide.reports.exports.stacks.folded import write_folded
from kerneltide.reports.exports.stacks.pprof import SampleType, write_pprof


class Profile(NamedTuple):
    tree: StackTree
    captures: list[CaptureInfo]

    @property
    def sample_types(self) -> list[SampleType]:
        """Host time is exported only where no capture has GPU events."""
        if not any(info.gpu_events for info in self.captures):
            return [SampleType("host", "nanoseconds", self.tree.host_ns)]
        time = SampleType("gpu", "nanoseconds", self.tree.gpu_ns)
        return [time, SampleType("events", "count", self.tree.gpu_events)]

    def write_folded(self, out: IO[bytes]) -> None:
        write_folded(out, self.tree, self.sample_types[0].values)

    def write_pprof(self, out: IO[bytes]) -> None:
        simulated = any(info.simulated for info in self.captures)
        write_pprof(out, self.tree, self.sample_types, "Simulated data" * simulated)


def load_profile(loader: Loader) -> Profile:
    """It holds a tree for each window, and no events."""
    captures = [result for result in loader.captures(_add) if result.trees]
    if not captures:
        raise loader.nothing_found("no capture with events matches the selection")
    trees = [tree for result in captures for tree in result.trees]
    return Profile(merge(trees), [result.info for result in captures])


def _add(result: CaptureResult, window: Window) -> None:
    if result.info.events:
        result.trees.append(whole_tree(window, summed([as_recorded(window)])))
