"""The options that select captures from a recording or the log."""

from typing import Annotated

import typer

from kerneltide.cli.option_groups import option_group
from kerneltide.log.recording.selection import Selection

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


def _selection(
    since: SinceOption = None,
    until: UntilOption = None,
    workload: WorkloadOption = None,
    host: HostOption = None,
    rank: RankOption = None,
) -> Selection:
    return Selection.parse(since, until, workload, host, rank)


#: Gives a command these options; it receives them as its keyword parameter `selection`.
with_selection = option_group("selection", _selection)
