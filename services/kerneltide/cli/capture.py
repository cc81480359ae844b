"""`kerneltide capture`."""

import secrets
from contextlib import closing
from typing import Annotated

import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.cli.analysis_options import Request, with_analysis
from kerneltide.cli.connection import with_connection
from kerneltide.cli.messages import say
from kerneltide.events.control import MAX_STEPS, MAX_TTL_MS, CaptureRequest, Pause
from kerneltide.log.location import LogLocation


@with_connection
@with_analysis
def capture(
    *,
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="The job.")] = None,
    rank: Annotated[int | None, typer.Option(metavar="R", min=0, help="Only this rank.")] = None,
    steps: Annotated[int, typer.Option(metavar="N", min=1, max=MAX_STEPS, help="How many.")] = 3,
    wait: Annotated[bool, typer.Option("--wait", help="Print the analysis when it comes.")] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait; the request expires too.")
    ] = "2m",
    pause: Annotated[
        bool, typer.Option("--pause", help="Stop its captures; without --workload, the fleet's.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Start them again.")] = False,
    request: Request,
    location: LogLocation,
) -> None:
    """Ask running agents for a capture now, or pause and resume their captures."""
    from kerneltide.agent.remote import ask, ask_and_wait, set_pause

    # An empty name is most likely an unset shell variable, and must not pause the fleet.
    if not workload and (workload is not None or not (pause or resume)):
        raise InputError("--workload needs the name of a job")
    if not workload or pause or resume:
        if (pause and resume) or wait or rank is not None:
            raise InputError("give one of --pause and --resume, without --rank and --wait")
        with closing(location.open()) as log:
            say(set_pause(log, Pause(workload=workload or "", paused=pause)))
        return
    timeout_ms = parse_duration_ns(timeout, "--timeout") // 10**6
    if not timeout_ms:
        raise InputError("--timeout must be above 0")
    asked = CaptureRequest(
        id=secrets.token_hex(8),
        workload=workload,
        rank=-1 if rank is None else rank,
        steps=steps,
        ttl_ms=min(timeout_ms, MAX_TTL_MS),
    )
    with closing(location.open()) as log:
        if not wait:
            ask(log, asked)
            say(f"Asked for a capture; its round id will start with {asked.id}.")
            return
        say(f"Waiting up to {timeout} for {workload!r}.")
        answers = ask_and_wait(log, asked, timeout_ms / 1000)
    if not answers.captures:
        raise KerneltideError(
            f"no agent of {workload!r} answered within {timeout}. Check the name, the rank and "
            "--prefix, and that --timeout leaves time for the steps. The web page says why a "
            "running job is not being captured"
        )
    if not answers.complete:
        count = f"{len(answers.captures)} of {answers.expected}"
        say(f"warning: only {count} ranks answered within {timeout}")
    from kerneltide.analysis.pipeline import analyze_captures

    request.show(analyze_captures(answers.captures, request.options, workload))
