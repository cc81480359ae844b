"""`kerneltide record`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.connection import refuse_log_as_output, with_connection
from kerneltide.cli.messages import say, warn
from kerneltide.cli.progress import progress_bar
from kerneltide.cli.selection_options import with_selection
from kerneltide.events.losses import Notice
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.selection import Selection

app = typer.Typer()


@app.command()
@with_connection
@with_selection
def record(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The recording to write.")
    ],
    *,
    selection: Selection,
    location: LogLocation,
) -> None:
    """Save the raw topics, up to their present end, as an Avro container file."""
    from kerneltide.log.recording.topics import read_topics
    from kerneltide.log.recording.writer import write_recording

    refuse_log_as_output(output, location)
    notices: list[Notice] = []
    with closing(location.open()) as log, progress_bar("Recording") as progress:
        tally = write_recording(output, read_topics(log, selection, notices, progress), selection)
    warn(notices)
    say(f"Recorded {tally} in {output}")
