"""The options and the output that `analyze`, `replay` and `capture --wait` have in common."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.cli.option_groups import option_group
from kerneltide.cli.options import Format, FormatOption, WindowOption, linker_config
from kerneltide.events.losses import REASONS, Notice
from kerneltide.reports.plain import printable

if TYPE_CHECKING:
    from kerneltide.analysis.result import Options, Result


@dataclass(frozen=True)
class Request:
    options: "Options"
    format: Format = Format.TEXT
    top: int = 8
    html: Path | None = None

    def show(self, result: "Result") -> None:
        """Print the result, and end with status 2 if some file could not be read."""
        warn(result.notices)
        if self.html:
            from kerneltide.cli.drift import fleet_config
            from kerneltide.reports.page.standalone import write_html

            write_html(result, self.html, fleet_config())
        if self.format == Format.JSON:
            from kerneltide.reports.json_report import dumps, to_json

            print(dumps(to_json(result)))
        elif result.captures:
            from kerneltide.reports.text import render

            print(render(result, shutil.get_terminal_size((120, 0)).columns, self.top))
        if result.failures:
            raise typer.Exit(2)


def warn(notices: list[Notice]) -> None:
    for notice in notices:
        if notice.code == "bad_file":
            line = f"kerneltide: {notice.message}"
        else:
            level = "note" if REASONS[notice.code].severity == "info" else "warning"
            times = f" x{notice.count:,}" if notice.count > 1 else ""
            line = f"{level}: {notice.path}: {notice.message} ({notice.code}{times})"
        print(printable(line), file=sys.stderr)


def _scale(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"What if {text}. Repeatable.")


def _request(
    format: FormatOption = Format.TEXT,
    window: WindowOption = "60s",
    scale: Annotated[
        list[str] | None,
        _scale("--scale", "REGEX=FACTOR", "the GPU events that REGEX finds took FACTOR as long"),
    ] = None,
    scale_op: Annotated[
        list[str] | None,
        _scale("--scale-op", "REGEX=FACTOR", "the GPU work of these operators did"),
    ] = None,
    scale_host: Annotated[
        list[str] | None,
        _scale("--scale-host", "[REGEX=]FACTOR", "host time did, or that in some operators"),
    ] = None,
    scale_comm: Annotated[
        list[str] | None, _scale("--scale-comm", "[REGEX=]FACTOR", "communication did")
    ] = None,
    graph_capture: Annotated[
        list[str] | None,
        typer.Option(
            "--graph-capture",
            metavar="PATH",
            help="A trace of capturing the job's CUDA or HIP graphs, to name their operators.",
        ),
    ] = None,
    top: Annotated[int, typer.Option("--top", min=1, help="Lines in each table of text.")] = 8,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Also write the web page.")
    ] = None,
) -> Request:
    from kerneltide.analysis.result import Options
    from kerneltide.simulator.what_if import WhatIf

    options = Options(
        linker=linker_config(window),
        what_if=WhatIf.parse(scale or (), scale_op or (), scale_host or (), scale_comm or ()),
        graph_captures=tuple(graph_capture or ()),
        keep_graphs=html is not None,
    )
    return Request(options, format, top, html)


#: Gives a command these options; it receives them as its keyword parameter `request`.
with_analysis = option_group("request", _request)
