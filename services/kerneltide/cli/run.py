"""`kerneltide run`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kerneltide.base.errors import InputError
from kerneltide.cli import serving
from kerneltide.cli.connection import with_connection
from kerneltide.cli.options import GraphCaptureOption, fleet_config
from kerneltide.events.vendors import VendorTable
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.sniff import is_recording

if TYPE_CHECKING:
    from kerneltide.log.consume.loop import LoopConfig


@with_connection
@serving.with_loop
@serving.with_linking
def run(
    *,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Traces, folders or recordings."),
    ] = None,
    watch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take the traces that appear in this folder.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Feed simulated training jobs.")] = False,
    workload: Annotated[str, typer.Option(metavar="NAME", help="The traces' workload.")] = "",
    graph_capture: GraphCaptureOption = None,
    listen: serving.Listen = serving.LOOPBACK,
    port: serving.Port = serving.METRICS_PORT,
    token_file: serving.TokenFile = None,
    allow_host: serving.AllowHost = None,
    linking: "serving.Linking",
    loop: "LoopConfig",
    location: LogLocation,
) -> None:
    """Run all services in one process until stopped.

    With PATHs and without --watch, --data or --kafka, the log is temporary.
    """
    from kerneltide.agent.graph_operators import GraphOperators
    from kerneltide.agent.launch import destination_of
    from kerneltide.agent.naming import Identity
    from kerneltide.agent.watch import WatchConfig
    from kerneltide.serve import assemble, feeds
    from kerneltide.serve.access import Access

    _check_inputs(paths or [], watch)
    access = Access.of(listen, token_file, allow_host or ())
    (linker, limits), fleet = linking, fleet_config()
    identity, vendors = Identity(workload=workload), VendorTable(linker.vendors)
    with ExitStack() as stack:
        if paths and not (watch or location.data or location.kafka):
            # In a log that is kept, a second look at the same files would drop them as repeats.
            folder = tempfile.TemporaryDirectory(prefix="kerneltide-", ignore_cleanup_errors=True)
            location = msgspec.structs.replace(location, data=stack.enter_context(folder))
        service = stack.enter_context(assemble.open_service(location, listen, port, loop))
        assemble.add_linker(service, linker, limits)
        assemble.add_simulator(service, fleet, access)
        for recording in filter(is_recording, paths or ()):
            feeds.add_recording(service, recording)
        if traces := [path for path in paths or () if not is_recording(path)]:
            graphs = GraphOperators(linker, graph_capture or ())
            feeds.add_paths(service, traces, identity, vendors, graphs)
        if watch:
            config = WatchConfig(
                watch,
                identity,
                vendors=vendors,
                destination=destination_of(location),
                graphs=GraphOperators(linker, graph_capture or ()),
            )
            feeds.add_watcher(service, config)
        if demo:
            feeds.add_demo(service)
        _announce(service.server.url, service.log.name, demo, bool(paths or watch))
        service.run()


def _check_inputs(paths: list[Path], watch: Path | None) -> None:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    if watch and not watch.is_dir():
        raise InputError(f"{watch}: --watch needs a folder that exists")


def _announce(url: str, log_name: str, demo: bool, has_traces: bool) -> None:
    lines = [f"Page     {url}/", f"Metrics  {url}/metrics", f"Log      {log_name}"]
    if demo:
        lines.append("The demo's data is simulated.")
    elif not has_traces:
        lines.append("Waiting for agents. For data now, give a PATH, --watch DIR or --demo.")
    print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)
