"""`kerneltide link`, with the flags of Chakra's own linker."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.messages import say
from kerneltide.cli.options import linker_config


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARN = "warn"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


def link(
    *,
    chakra_host_trace: Annotated[Path, typer.Option(help="The PyTorch execution trace.")],
    chakra_device_trace: Annotated[Path, typer.Option(help="The Kineto trace of the same run.")],
    output_file: Annotated[Path, typer.Option(help="The linked trace; .gz compresses it.")],
    rank: Annotated[
        int | None,
        typer.Option(min=0, max=2**31 - 1, help="Must be the device trace's, if it has one."),
    ] = None,
    check_origin: Annotated[
        bool, typer.Option(help="Refuse traces whose process ids, times or shapes differ.")
    ] = True,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="Above info, omit the count of links.")
    ] = LogLevel.INFO,
) -> None:
    """Join a PyTorch execution trace with its Kineto trace."""
    from kerneltide.base.outputs import output_file as opened
    from kerneltide.base.outputs import refuse_overwrite
    from kerneltide.base.plain import printable
    from kerneltide.chakra.link import link_traces, write_linked
    from kerneltide.chakra.messages import describe_links

    paths = (chakra_host_trace, chakra_device_trace)
    refuse_overwrite(output_file, paths)
    linked = link_traces(*paths, rank=rank, check_origin=check_origin, config=linker_config())
    with opened(output_file) as out:
        write_linked(out, linked.trace)
    if log_level not in (LogLevel.ERROR, LogLevel.CRITICAL):
        for notice in linked.notices:
            say(f"warning: {notice.path}: {notice.message} ({notice.count:,})")
    if log_level in (LogLevel.DEBUG, LogLevel.INFO):
        # Keep the trace clean where it goes to standard output.
        stream = sys.stdout if output_file.is_file() else sys.stderr
        print(
            printable(f"Wrote {output_file}"), *describe_links(linked.trace), sep="\n", file=stream
        )
