"""The options and the output that `report` and `compare` have in common."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kerneltide.cli.messages import say, warn
from kerneltide.cli.option_groups import option_group
from kerneltide.cli.options import (
    Format,
    FormatOption,
    GraphCaptureOption,
    ProcessesOption,
    TopOption,
    linker_config,
)
from kerneltide.cli.progress import progress_bar

if TYPE_CHECKING:
    from kerneltide.analysis.compare.model import Piece
    from kerneltide.analysis.compare.wall_times import WallTimes
    from kerneltide.analysis.result import Options
    from kerneltide.analysis.sources import Input, Loader
    from kerneltide.reports.document import Document


class TableRequest(msgspec.Struct, frozen=True):
    options: "Options"
    outputs: Sequence[Path]
    geometric: bool
    format: Format
    top: int

    def load(
        self, inputs: "list[Input]", wall: "WallTimes | None" = None
    ) -> "tuple[list[Piece], Loader]":
        from kerneltide.analysis.compare.pieces import load_pieces
        from kerneltide.analysis.sources import Loader
        from kerneltide.base.outputs import refuse_overwrite

        with progress_bar("Reading") as progress:
            loader = Loader(inputs, self.options, progress)
            pieces = load_pieces(loader, wall)
        for output in self.outputs:
            refuse_overwrite(output, loader.files)
        warn(loader.notices)
        return pieces, loader

    def show(self, document: "Document") -> None:
        from kerneltide.reports.renderers.output import write_document
        from kerneltide.reports.renderers.terminal import to_terminal
        from kerneltide.reports.renderers.text_formats import to_json

        for output in self.outputs:
            write_document(document, output)
        if self.format == Format.JSON:
            print(to_json(document).decode(), end="")
        else:
            print(to_terminal(document, shutil.get_terminal_size((120, 0)).columns, self.top))
        sys.stdout.flush()
        for output in self.outputs:
            say(f"Wrote {output}")


@option_group("request")
def with_tables(
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help=".xlsx, .csv, .json, .md or .html. Repeatable."
        ),
    ] = None,
    geo_mean: Annotated[
        bool, typer.Option("--geo-mean", help="Geometric mean over ranks; zeros are left out.")
    ] = False,
    graph_capture: GraphCaptureOption = None,
    format: FormatOption = Format.TEXT,
    top: TopOption = 10,
    processes: ProcessesOption = 0,
) -> TableRequest:
    from kerneltide.analysis.result import Options
    from kerneltide.reports.renderers.output import check_output

    for path in output or ():
        check_output(path)
    options = Options(
        linker=linker_config(), graph_captures=tuple(graph_capture or ()), processes=processes
    )
    return TableRequest(options, output or (), geo_mean, format, top)
