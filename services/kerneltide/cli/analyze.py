"""`kerneltide analyze`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.analysis_options import Request, with_analysis
from kerneltide.cli.options import ProcessesOption
from kerneltide.cli.progress import progress_bar

app = typer.Typer()


@app.command()
@with_analysis
def analyze(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Trace files, or folders of them.")
    ],
    processes: ProcessesOption = 0,
    *,
    request: Request,
) -> None:
    """Analyse traces now, and print what the GPUs did and why they were idle."""
    from kerneltide.analysis.files import analyze_paths

    options = dataclasses.replace(request.options, processes=processes)
    with progress_bar("Reading") as progress:
        result = analyze_paths(paths, options, progress)
    request.show(result)
