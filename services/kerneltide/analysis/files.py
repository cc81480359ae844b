"""Analyses trace files and job folders. One bad file does not hide the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kerneltide.analysis.inputs import Inputs, Progress, unread
from kerneltide.analysis.pipeline import Analysis
from kerneltide.analysis.result import Options, Result
from kerneltide.base.errors import InputError
from kerneltide.events.capture import Capture
from kerneltide.events.vendors import VendorTable
from kerneltide.measure.operators import graph_launches
from kerneltide.measure.scope import Scope
from kerneltide.readers.files import discover, read_file


def analyze_paths(
    paths: Sequence[Path | str], options: Options, progress: Progress | None = None
) -> Result:
    """Raise `InputError` if no file at all can be read; else see `Result.failures`."""
    analysis = _gathered(paths, options, progress, forecast=True)
    if analysis.joint.misjudged:
        analysis = _gathered(paths, options, progress, forecast=False)
    result = analysis.finish()
    if not result.captures:
        causes = [failure.message for failure in result.failures]
        raise InputError("\n".join(causes) or f"{', '.join(map(str, paths))}: no traces found")
    found = tuple(analysis.graph_captures)
    if found and not options.graph_captures and graph_launches(Scope(result.captures)):
        return analyze_paths(paths, replace(options, graph_captures=found), progress)
    return result


def _gathered(
    paths: Sequence[Path | str], options: Options, progress: Progress | None, *, forecast: bool
) -> Analysis:
    inputs, analysis = Inputs(discover(paths), progress), Analysis(options)
    vendors = VendorTable(options.linker.vendors)

    def add(to: Analysis, file: Path, advance: Callable[[int], None] | None = None) -> Analysis:
        try:
            reading = read_file(file, vendors=vendors, progress=advance)
        except InputError as error:
            to.notices.append(unread(file, error, paths))
            return to
        to.notices += reading.notices
        to.joint.expected_captures = inputs.files_like(file) if forecast else 0
        for capture in reading.captures:
            to.add_capture(capture, str(file))
            if len(inputs.sizes) > 1 and _records_graph_capture(capture):
                to.graph_captures.append(str(file))
        return to

    if inputs.processes(options.processes) > 1:
        for part in inputs.map(lambda file: add(analysis.fresh(), file), options.processes):
            analysis.absorb(part)
    else:
        for file in inputs.sizes:
            add(analysis, file, inputs.advance)
    return analysis


def _records_graph_capture(capture: Capture) -> bool:
    from kerneltide.linker.graphs.attribution import records_graph_capture

    return records_graph_capture(capture)
