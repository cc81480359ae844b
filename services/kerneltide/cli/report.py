"""`kerneltide report`."""

from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.selection_options import SinceOption, UntilOption, WorkloadOption
from kerneltide.cli.table_options import TableRequest, with_tables
from kerneltide.log.recording.selection import Selection

app = typer.Typer()


@app.command()
@with_tables
def report(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Traces, recordings, workbooks, or their folders."),
    ],
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY...",
            help="Folder keys or labels that make a configuration; else all folders that vary.",
        ),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    workload: WorkloadOption = None,
    *,
    request: TableRequest,
) -> None:
    """Write the GPU timeline over the ranks of a job, or rank the configurations of a sweep."""
    from kerneltide.analysis.compare.sweep import sweep
    from kerneltide.reports.sections.report import report_document

    keys = [key.strip() for text in group_by or () for key in text.split(",") if key.strip()]
    if keys and (words := [path for path in paths if _is_bare_word(path)]) != paths:
        # The parser takes all but the first key of `--group-by A B` for paths.
        keys, paths = keys + [str(word) for word in words], [p for p in paths if p not in words]
    loaded = request.load(paths, Selection.parse(since, until, workload))
    ranked = sweep(loaded.pieces, paths, keys, request.geometric)
    request.show(report_document(ranked, loaded.failures))
    if loaded.failures:
        raise typer.Exit(2)


def _is_bare_word(path: Path) -> bool:
    return len(path.parts) == 1 and not path.suffix and not path.exists()
