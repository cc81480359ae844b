"""The options and the output that `analyze`, `replay` and `capture --wait` have in common."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kerneltide.cli.messages import warn
from kerneltide.cli.option_groups import option_group
from kerneltide.cli.options import (
    Format,
    FormatOption,
    GraphCaptureOption,
    TopOption,
    WindowOption,
    fleet_config,
    linker_config,
)
from kerneltide.cli.progress import progress_bar

if TYPE_CHECKING:
    from kerneltide.analysis.result import Options, Result
    from kerneltide.analysis.sources import Input
    from kerneltide.simulator.what_if import WhatIf


class Request(msgspec.Struct, frozen=True):
    options: "Options"
    format: Format = Format.TEXT
    top: int = 8
    html: Path | None = None

    def analyze(
        self, inputs: "list[Input]", processes: int, *, or_pulses: bool = False
    ) -> "Result":
        from kerneltide.analysis.pipeline import analyze_sources

        with progress_bar("Reading") as progress:
            options = replace(self.options, processes=processes)
            return analyze_sources(inputs, options, progress, or_pulses=or_pulses)

    def show(self, result: "Result") -> None:
        """Print the result, and end with status 2 if some file could not be read."""
        warn(result.notices)
        if self.html:
            from kerneltide.reports.page.standalone import write_html

            write_html(result, self.html, fleet_config())
        if self.format == Format.JSON:
            from kerneltide.reports.renderers.analysis_json import dumps, to_json

            print(dumps(to_json(result)))
        elif result.captures:
            from kerneltide.reports.sections.analysis import render

            print(render(result, shutil.get_terminal_size((120, 0)).columns, self.top))
        if result.failures:
            raise typer.Exit(2)


def _scale(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"What if {text}. Repeatable.")


@option_group("what_if")
def with_what_if(
    scale: Annotated[
        list[str] | None,
        _scale("--scale", "REGEX=FACTOR", "the GPU events that REGEX finds took FACTOR as long"),
    ] = None,
    scale_op: Annotated[
        list[str] | None,
        _scale("--scale-op", "REGEX=FACTOR", "the GPU work of operators or modules did"),
    ] = None,
    scale_host: Annotated[
        list[str] | None,
        _scale("--scale-host", "[REGEX=]FACTOR", "host time did, or that in some operators"),
    ] = None,
    scale_comm: Annotated[
        list[str] | None, _scale("--scale-comm", "[REGEX=]FACTOR", "communication did")
    ] = None,
) -> "WhatIf":
    from kerneltide.simulator.what_if import WhatIf

    return WhatIf.parse(scale or (), scale_op or (), scale_host or (), scale_comm or ())


@option_group("request")
@with_what_if
def with_analysis(
    format: FormatOption = Format.TEXT,
    window: WindowOption = "60s",
    graph_capture: GraphCaptureOption = None,
    top: TopOption = 8,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Also write the web page.")
    ] = None,
    *,
    what_if: "WhatIf",
) -> Request:
    from kerneltide.analysis.result import Options

    if html:
        from kerneltide.base.outputs import refuse_missing_folder

        refuse_missing_folder(html)
    options = Options(
        linker=linker_config(window),
        what_if=what_if,
        graph_captures=tuple(graph_capture or ()),
        keep_graphs=html is not None,
    )
    return Request(options, format, top, html)
