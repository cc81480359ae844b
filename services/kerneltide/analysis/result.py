"""What an analysis was asked, and what it found."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.graph import Graph
from kerneltide.events.losses import Notice
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.stacks.tree import StackTree
from kerneltide.ranks.stragglers import Round
from kerneltide.simulator.what_if import WhatIf


@dataclass(frozen=True, kw_only=True)
class Options:
    linker: LinkerConfig = field(default_factory=LinkerConfig)
    what_if: WhatIf = field(default_factory=WhatIf)
    #: Traces of the moment at which the graphs that the job launches were captured.
    graph_captures: tuple[str, ...] = ()
    #: Graphs are as large as their traces; summaries are small.
    keep_graphs: bool = False
    #: For reading several files at once; 0 chooses by the cores and the input's size.
    processes: int = 0


@dataclass
class CaptureResult:
    info: CaptureInfo
    path: str
    summaries: list[Summary] = field(default_factory=list)
    graphs: list[Graph] = field(default_factory=list)
    #: For those who need the events themselves, as `export` does.
    windows: list[Window] = field(default_factory=list)
    #: For `export`: each window's time by stack, with no frame left out.
    trees: list[StackTree] = field(default_factory=list)
    #: Its summaries as the service makes them, if those above were revised with other ranks'.
    alone: list[Summary] = field(default_factory=list)
    #: For tables: the name of the file in which its rows wait.
    rows_file: str = ""
    #: Compressed windows in which it meets other ranks; None if it meets none. See joint.py.
    held: list[bytes] | None = None
    #: Time in the communication kernels that were replayed together with other ranks'.
    joined_comm_ns: int = 0

    @property
    def devices(self) -> list[int]:
        return sorted({gpu.device for summary in self.summaries for gpu in summary.gpus})

    @property
    def lost_gpu(self) -> dict[str, int]:
        return dict(sum((Counter(s.lost_gpu) for s in self.summaries), Counter()))

    @property
    def lost_cpu(self) -> dict[str, int]:
        return dict(sum((Counter(s.lost_cpu) for s in self.summaries), Counter()))


def by_capture(
    windows: Iterable[Window], path: str, add: Callable[[CaptureResult, Window], None]
) -> list[CaptureResult]:
    """Have `add` put each window into its capture's result."""
    results: dict[str, CaptureResult] = {}
    for window in windows:
        add(results.setdefault(window.capture.id, CaptureResult(window.capture, path)), window)
    return list(results.values())


@dataclass
class Result:
    #: In order of rank, then time.
    captures: list[CaptureResult]
    rounds: list[Round]
    notices: list[Notice]
    what_if: WhatIf

    @property
    def failures(self) -> list[Notice]:
        """The files that could not be read."""
        return [notice for notice in self.notices if notice.code == "bad_file"]

    def by_workload(self) -> dict[str, "Result"]:
        """Figures of different workloads are never added up."""
        return {
            name: replace(
                self,
                captures=[c for c in self.captures if c.info.source.workload == name],
                rounds=[one for one in self.rounds if one.workload == name],
            )
            for name in sorted({capture.info.source.workload for capture in self.captures})
        }
