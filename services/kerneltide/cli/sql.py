"""`kerneltide sql`."""

import shutil
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.cli.messages import warn
from kerneltide.cli.options import GraphCaptureOption, ProcessesOption, linker_config
from kerneltide.cli.progress import progress_bar
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources

if TYPE_CHECKING:
    from kerneltide.tables.sql import Answer


class RowFormat(StrEnum):
    TEXT = "text"
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@with_sources
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="In DuckDB's SQL; - reads stdin.")],
    texts: SourcesArgument = None,
    format: Annotated[
        RowFormat, typer.Option("--format", case_sensitive=False, help="Output.")
    ] = RowFormat.TEXT,
    graph_capture: GraphCaptureOption = None,
    processes: ProcessesOption = 0,
    *,
    sources: Sources,
) -> None:
    """Query captures with SQL. A source may also be a folder of `export --format parquet`.

    The tables are gpu_events, host_events, steps, collectives, kernels, captures and findings.
    """
    from kerneltide.analysis.result import Options
    from kerneltide.analysis.sources import Loader
    from kerneltide.log.recording.selection import Selection
    from kerneltide.tables.dataset import is_export
    from kerneltide.tables.parquet import export_parquet
    from kerneltide.tables.sql import connected

    query = (sys.stdin.read() if query == "-" else query).removeprefix("\ufeff")
    exports, others, failures = [], [], []
    for source in sources.inputs(texts, log_by_default=True):
        if isinstance(source.where, Path) and is_export(source.where):
            exports.append((source.where, source.selection))
        else:
            others.append(source)
    with tempfile.TemporaryDirectory(prefix="kerneltide-") as name:
        scratch, tables = Path(name, "scratch"), Path(name, "tables")
        # Readers are forked, so no connection is open while they run.
        with connected(scratch) as database:
            database.check(query)
        if others:
            graphs = tuple(graph_capture or ())
            options = Options(linker=linker_config(), graph_captures=graphs, processes=processes)
            with progress_bar("Reading") as progress:
                loader = Loader(others, options, progress)
                export_parquet(loader, tables, leave_arriving=False)
            warn(loader.notices)
            exports.append((tables, Selection()))
            failures = loader.failures
        with connected(scratch) as database:
            database.attach(exports)
            _print(database.run(query), format)
    if failures:
        raise typer.Exit(2)


def _print(answer: "Answer", format: RowFormat) -> None:
    from kerneltide.tables import printing

    if format == RowFormat.JSON:
        printing.write_json(answer, sys.stdout)
    elif format == RowFormat.CSV:
        printing.write_csv(answer, sys.stdout)
    else:
        printing.write_text(answer, sys.stdout, shutil.get_terminal_size((120, 0)).columns)
