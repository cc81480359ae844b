"""`kerneltide doctor`."""

from typing import Annotated

import msgspec
import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.plain import printable
from kerneltide.cli.connection import parse_size_bytes, with_connection
from kerneltide.cli.options import Format, FormatOption
from kerneltide.log.location import LogLocation


@with_connection
def doctor(
    python: Annotated[
        list[str] | None, typer.Argument(metavar="[-- PYTHON]", help="The job's Python.")
    ] = None,
    *,
    device: Annotated[str, typer.Option(metavar="TEXT", help="Such as cuda:1 or cpu.")] = "",
    spool: Annotated[str, typer.Option(metavar="DIR", help="The agent's spool.")] = "",
    spool_limit: Annotated[str, typer.Option(metavar="SIZE", help="Its size limit.")] = "2GiB",
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="For the trial.")] = "2m",
    format: FormatOption = Format.TEXT,
    location: LogLocation,
) -> None:
    """Check this node: versions, devices, a trial capture, the spool and the log."""
    from kerneltide.agent.doctor.checks import check_node

    checks = []
    for check in check_node(
        python or [],
        location,
        device=device,
        spool=spool,
        spool_bytes=parse_size_bytes(spool_limit, "--spool-limit"),
        timeout_s=parse_duration_ns(timeout, "--timeout") / 1e9,
    ):
        checks.append(check)
        if format == Format.TEXT:
            print(f"{check.status:<8} {check.name:<11} {printable(check.text)}", flush=True)
    if format == Format.JSON:
        print(msgspec.json.encode({"checks": checks}).decode())
    raise typer.Exit(any(check.status == "failed" for check in checks))
