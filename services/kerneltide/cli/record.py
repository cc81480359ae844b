"""`kerneltide record`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.analysis_options import warn
from kerneltide.cli.connection import with_connection
from kerneltide.cli.progress import progress_bar
from kerneltide.events.errors import InputError
from kerneltide.events.losses import Notice
from kerneltide.log.location import LogLocation
from kerneltide.reports.plain import printable

app = typer.Typer()

_TIME = "such as 2h (ago), 14:30 or 2026-03-01T14:30Z; local unless it has a zone"
SinceOption = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help=f"Captures that end at or after this, {_TIME}."),
]
UntilOption = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="Captures that start before this.")
]
WorkloadOption = Annotated[
    str | None, typer.Option("--workload", metavar="NAME", help="Only this workload.")
]
HostOption = Annotated[str | None, typer.Option("--host", metavar="NAME", help="Only this host.")]
RankOption = Annotated[int | None, typer.Option("--rank", metavar="N", help="Only this rank.")]


@app.command()
@with_connection
def record(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The recording to write.")
    ],
    since: SinceOption = None,
    until: UntilOption = None,
    workload: WorkloadOption = None,
    host: HostOption = None,
    rank: RankOption = None,
    *,
    location: LogLocation,
) -> None:
    """Save the raw topics, up to their present end, as an Avro container file."""
    from kerneltide.log.recording.selection import Selection
    from kerneltide.log.recording.topics import read_topics
    from kerneltide.log.recording.writer import write_recording

    selection = Selection.parse(since, until, workload, host, rank)
    refuse_log_as_output(output, location)
    notices: list[Notice] = []
    with closing(location.open()) as log, progress_bar("Recording") as progress:
        tally = write_recording(output, read_topics(log, selection, notices, progress), selection)
    warn(notices)
    print(printable(f"Recorded {tally} in {output}"), file=sys.stderr)


def refuse_log_as_output(output: Path, location: LogLocation) -> None:
    from kerneltide.log.embedded.database import FILE_NAME

    target = output.resolve()
    if target.parent == location.directory.resolve() and target.name.startswith(FILE_NAME):
        raise InputError(f"{output}: that file is the log itself; name another")
