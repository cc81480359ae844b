"""`kerneltide agent`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from kerneltide.agent.naming import Identity, PathTemplate
from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError
from kerneltide.cli import options, serving
from kerneltide.cli.connection import parse_size_bytes, with_connection
from kerneltide.cli.messages import say
from kerneltide.events.vendors import VendorTable
from kerneltide.log.location import LogLocation


def _option(name: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, **more)


@with_connection
def agent(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH... | -- COMMAND...]", help="Traces, or a job to profile."),
    ] = None,
    *,
    workload: Annotated[str, _option("--workload", "NAME", "The job's name.")] = "",
    host: Annotated[str, _option("--host", "NAME", "The host that did the work.")] = "",
    label: Annotated[
        list[str] | None, _option("--label", "NAME=VALUE", "Such as release=v2. Repeatable.")
    ] = None,
    path_template: Annotated[
        str, _option("--path-template", "TEXT", "Such as '{workload}/rank{rank}.*'.")
    ] = "",
    graph_capture: options.GraphCaptureOption = None,
    watch: Annotated[Path | None, _option("--watch", "DIR", "Ship what appears here.")] = None,
    settle: Annotated[
        str, _option("--settle", "DURATION", "A watched file is whole once unchanged this long.")
    ] = "2s",
    delete: Annotated[bool, _option("--delete", None, "Delete watched files once safe.")] = False,
    listen: serving.Listen = serving.LOOPBACK,
    port: Annotated[
        int | None,
        _option("--port", "N", "Serve /metrics, with --watch or --serve.", min=0, max=65_535),
    ] = None,
    steps: Annotated[int, _option("--steps", "N", "Steps in a capture of COMMAND.")] = 3,
    duration: Annotated[
        str, _option("--duration", "DURATION", "Time the captures, for a job without steps.")
    ] = "0",
    budget: Annotated[str, _option("--budget", "SHARE", "What COMMAND may be slowed by.")] = "1%",
    min_interval: Annotated[
        str, _option("--min-interval", "DURATION", "The least time between captures.")
    ] = "60s",
    report_interval: Annotated[
        str, _option("--report-interval", "DURATION", "Between pulses: 5s; 10s above 32 ranks.")
    ] = "",
    stacks_every: Annotated[
        int, _option("--stacks-every", "N", "One capture in N has stacks; 0 is none.", min=0)
    ] = 10,
    rotation: Annotated[
        str, _option("--rotation", "DURATION", "How often each rank of a large job is captured.")
    ] = "40m",
    device: Annotated[str, _option("--device", "TEXT", "Such as cuda; found if not set.")] = "",
    spool: Annotated[str, _option("--spool", "DIR", "Where captures wait for the log.")] = "",
    spool_limit: Annotated[str, _option("--spool-limit", "SIZE", "Its size limit.")] = "2GiB",
    drain: Annotated[bool, _option("--drain", None, "Deliver what ended jobs left.")] = False,
    serve: Annotated[
        Path | None, _option("--serve", "DIR", "Be the node agent of the jobs that write here.")
    ] = None,
    node_agent: Annotated[
        str, _option("--node-agent", "DIR", "The job writes to the node agent that serves DIR.")
    ] = "",
    install: Annotated[
        Path | None, _option("--install", "DIR", "Put the agent in DIR, for a job's PYTHONPATH.")
    ] = None,
    ship: Annotated[Path | None, typer.Option("--ship", hidden=True)] = None,
    log_format: serving.LogFormatOption = serving.LogFormat.AUTO,
    log_level: serving.LogLevelOption = serving.LogLevel.INFO,
    location: LogLocation,
) -> None:
    """Publish trace files, watch a folder for them, or profile a command now and then."""
    identity = Identity(workload=workload, host=host, labels=_labels(label or []))
    template = PathTemplate(path_template) if path_template else None
    spool = os.path.abspath(os.path.expanduser(spool)) if spool else ""
    spool_bytes = parse_size_bytes(spool_limit, "--spool-limit")
    graphs = graph_capture or []
    if "--" in sys.argv or install:
        if missing := [path for path in graphs if not os.path.exists(path)]:
            raise InputError(f"{missing[0]}: --graph-capture needs a file or folder that exists")
        if graphs and node_agent:
            raise InputError("give --graph-capture to the node agent, which reads the job's traces")
        return _profile(
            words or [],
            install,
            identity,
            location,
            node_agent,
            device=device,
            steps=steps,
            stacks_every=stacks_every,
            rotation_s=_seconds(rotation, "--rotation"),
            seconds=_seconds(duration, "--duration"),
            budget=_share(budget),
            min_interval_s=_seconds(min_interval, "--min-interval"),
            report_interval_s=_seconds(report_interval, "--report-interval")
            if report_interval
            else None,
            spool=spool,
            spool_bytes=spool_bytes,
        )
    if not (words or watch or serve or drain or ship):
        raise InputError("give a PATH, --watch DIR, --serve DIR, or -- and a command; see `--help`")
    from kerneltide.cli import agent_modes as modes
    from kerneltide.serve import logs

    logs.configure(log_format, log_level)
    vendors = VendorTable(options.vendors())
    if ship:
        return modes.run_shipper(location, ship, spool_bytes, vendors, graphs)
    if drain:
        modes.run_drain(location, spool, spool_bytes, vendors, graphs)
    all_read = not words or modes.publish(location, words, identity, template, vendors, graphs)
    config = None
    if watch:
        from kerneltide.agent.launch import destination_of
        from kerneltide.agent.watch import WatchConfig

        config = WatchConfig(
            watch,
            identity,
            template,
            vendors,
            spool=spool,
            spool_bytes=spool_bytes,
            destination=destination_of(location),
            settle_s=max(_seconds(settle, "--settle"), 0.05),
            delete=delete,
            graphs=modes.graph_operators(graphs),
        )
    if watch or serve:
        jobs = modes.Served(serve, spool, spool_bytes, vendors, graphs) if serve else None
        modes.run_on_node(location, config, jobs, listen, port)
    raise typer.Exit(0 if all_read else 2)


def _profile(
    words: list[str],
    folder: Path | None,
    identity: Identity,
    location: LogLocation,
    node_agent: str,
    **given: Any,
) -> None:
    """Install the agent in `folder`, or else become the command `words` under it."""
    from kerneltide.agent import launch
    from kerneltide.agent.job.settings import Settings, for_node_agent

    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    own, command = sys.argv[1:end], sys.argv[end + 1 :]
    if folder and (words or not (identity.workload and node_agent)):
        raise InputError("--install takes no command, and needs --workload and --node-agent")
    if not folder and (not command or words != command):
        raise InputError("to profile a job, give only options before -- and its command after it")
    if node_agent:
        given |= for_node_agent(node_agent)
    else:
        given["shipper"], given["directory"] = launch.shipper_command(own), os.getcwd()
        given["destination"] = launch.destination_of(location)
        if warning := location.warning():
            say(f"kerneltide: warning: {warning}")
    settings = Settings(
        workload=identity.workload or _name_of(command),
        host=identity.host,
        labels=identity.labels,
        device_types=launch.device_types(given["device"], options.vendors()),
        **given,
    )
    if not folder:
        launch.launch(command, settings)
    launch.install(folder, settings)
    say(f"A job with PYTHONPATH={folder.absolute()} now runs under the agent.")


def _name_of(command: list[str]) -> str:
    """Call an unnamed job after its script."""
    return Path(next((word for word in command if word.endswith(".py")), command[0])).stem


def _labels(pairs: list[str]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"--label takes NAME=VALUE, not {bad[0]!r}")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def _seconds(text: str, option: str) -> float:
    return parse_duration_ns(text, option) / 1e9


def _share(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (1 if number == text.strip() else 100)
    except ValueError:
        share = -1
    # A bare 1 most likely means 1%, and must not be taken for all of the job's time.
    if not 0 < share <= 1 or (share == 1 and "%" not in text):
        raise InputError(f"--budget takes a share such as 1% or 0.01, not {text!r}")
    return share
