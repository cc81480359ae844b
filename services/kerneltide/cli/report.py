"""`kerneltide report`."""

from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources
from kerneltide.cli.table_options import TableRequest, with_tables


@with_sources
@with_tables
def report(
    texts: SourcesArgument = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY...",
            help="Folder keys or labels that make a configuration; else all folders that vary.",
        ),
    ] = None,
    *,
    request: TableRequest,
    sources: Sources,
) -> None:
    """Write the GPU timeline over the ranks of a job, or rank the configurations of a sweep.

    A source may also be a workbook.
    """
    from kerneltide.analysis.compare.sweep import sweep
    from kerneltide.reports.sections.report import report_document

    keys = [key.strip() for text in group_by or () for key in text.split(",") if key.strip()]
    if keys and texts and (words := list(filter(_is_bare_word, texts))) != texts:
        # The parser takes all but the first key of `--group-by A B` for sources.
        keys, texts = keys + words, [text for text in texts if text not in words]
    pieces, loader = request.load(sources.inputs(texts))
    ranked = sweep(pieces, loader.paths, keys, request.geometric)
    request.show(report_document(ranked, loader.failures))
    if loader.failures:
        raise typer.Exit(2)


def _is_bare_word(text: str) -> bool:
    return not ({".", "/"} & set(text) or Path(text).exists())
