"""Writes an analysis as one Perfetto trace."""

from typing import IO

from kerneltide.agent.rounds import job_of
from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.events.summary import Collectives
from kerneltide.reports.exports.perfetto.alignment import clock_offsets_ns
from kerneltide.reports.exports.perfetto.writer import write_perfetto


def export_perfetto(out: IO[bytes], result: Result) -> list[CaptureResult]:
    """Needs an analysis that kept its graphs. Returns the captures that keep their own clock."""
    captures = result.captures
    ranks = [(c.info, Collectives.concat([s.collectives for s in c.summaries])) for c in captures]
    offsets_ns = clock_offsets_ns(ranks, [job_of(capture.path) for capture in captures])
    graphs = (graph for capture in captures for graph in capture.graphs)
    write_perfetto(out, graphs, offsets_ns, (w for capture in captures for w in capture.windows))
    return [capture for capture in captures if capture.info.id not in offsets_ns]
