"""`kerneltide record`."""

from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.connection import refuse_log_as_output
from kerneltide.cli.messages import say, warn
from kerneltide.cli.progress import progress_bar
from kerneltide.cli.source_options import Sources, with_sources
from kerneltide.events.losses import Notice


@with_sources
def record(
    text: Annotated[
        str | None,
        typer.Argument(metavar="[SOURCE]", help="FROM..TO of the log, or a recording to cut."),
    ] = None,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The recording to write.")
    ],
    sources: Sources,
) -> None:
    """Save the raw topics, up to their present end, as an Avro container file."""
    from kerneltide.analysis.replay import opened, read_entries
    from kerneltide.base.outputs import refuse_overwrite
    from kerneltide.log.recording.writer import write_recording

    (source,) = sources.inputs(None if text is None else [text], log_by_default=True)
    refuse_log_as_output(output, sources.location)
    refuse_overwrite(output, [source.where] if isinstance(source.where, Path) else [])
    notices: list[Notice] = []
    with opened(source.where) as where, progress_bar("Recording") as progress:
        entries = read_entries(where, source.selection, notices, progress)
        tally = write_recording(output, entries, source.selection)
    warn(notices)
    say(f"Recorded {tally} in {output}")
