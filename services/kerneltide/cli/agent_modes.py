"""Runs the modes of `kerneltide agent` that talk to the log, and prints their outcome."""

import os
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kerneltide.agent.naming import Identity, PathTemplate
from kerneltide.base.errors import InputError
from kerneltide.base.wording import counted
from kerneltide.cli.messages import say, warn
from kerneltide.cli.options import linker_config
from kerneltide.events.losses import Notice
from kerneltide.events.vendors import VendorTable
from kerneltide.log.location import LogLocation
from kerneltide.serve.signals import stop_on_signals

if TYPE_CHECKING:
    from kerneltide.agent.graph_operators import GraphOperators
    from kerneltide.agent.watch import WatchConfig


def graph_operators(paths: list[str]) -> "GraphOperators":
    from kerneltide.agent.graph_operators import GraphOperators

    return GraphOperators(linker_config(), paths)


def publish(
    location: LogLocation,
    paths: list[str],
    identity: Identity,
    template: PathTemplate | None,
    vendors: VendorTable,
    graph_captures: list[str],
) -> bool:
    """Return whether every path could be read."""
    from kerneltide.agent.files import publish_paths

    graphs = graph_operators(graph_captures)
    with closing(location.open()) as log:
        done = publish_paths(
            log, paths, identity, template=template, vendors=vendors, graphs=graphs
        )
        warn([*done.notices, *(Notice("", "bad_file", 1, error) for error in done.errors)])
        if done.captures:
            captures = counted(done.captures, "capture")
            say(f"Published {captures} ({done.events:,} events) to {log.name}.")
    return not done.errors


def run_shipper(
    location: LogLocation,
    path: Path,
    limit_bytes: int,
    vendors: VendorTable,
    graph_captures: list[str],
) -> None:
    # Before the imports, which are already work that the job should not have to share a core with.
    os.nice(10)
    from kerneltide.agent.job.folder import Folder
    from kerneltide.agent.shipper import ship

    stop = stop_on_signals(threading.Event())
    try:
        graphs = graph_operators(graph_captures)
    except InputError as error:
        # A job's captures are worth more than the names of their operators.
        say(f"warning: {error}")
        graphs = graph_operators([])
    ship(location, Folder(path), limit_bytes, vendors, graphs, stop)


def run_drain(
    location: LogLocation,
    root: str,
    limit_bytes: int,
    vendors: VendorTable,
    graph_captures: list[str],
) -> None:
    from kerneltide.agent.shipper import drain, waiting_for_other_logs

    sent = drain(location, root, limit_bytes, vendors, graph_operators(graph_captures))
    say(f"Delivered {sent:,} from the spool.")
    for folder in waiting_for_other_logs(location, root):
        say(f"warning: {folder} holds captures for another log; drain with that job's options")


class Served(NamedTuple):
    """What `--serve` was given."""

    folder: Path
    spool: str
    spool_bytes: int
    vendors: VendorTable
    graph_captures: list[str]


def run_on_node(
    location: LogLocation,
    watched: "WatchConfig | None",
    served: Served | None,
    host: str,
    port: int | None,
) -> None:
    """Watch a folder, serve jobs, or both. Each has a thread, so no pulse waits for a file."""
    from concurrent.futures import ThreadPoolExecutor

    from kerneltide.agent.launch import destination_of
    from kerneltide.agent.node import NodeAgent
    from kerneltide.agent.spool import lasting_folder
    from kerneltide.agent.watch import Watcher

    stop = stop_on_signals(threading.Event())
    with ExitStack() as stack:
        log = stack.enter_context(closing(location.open()))
        watcher = stack.enter_context(closing(Watcher(log, watched))) if watched else None
        node = None
        if served:
            own = lasting_folder(served.spool, "node", served.folder, destination_of(location))
            graphs = graph_operators(served.graph_captures)
            node = NodeAgent(log, served.folder, own, served.spool_bytes, served.vendors, graphs)
            stack.callback(node.close)
        if port is not None:
            from kerneltide.serve.watcher import agent_server

            server = stack.enter_context(closing(agent_server(watcher, node, host, port)))
            server.start()
            say(f"Serving {server.url}/metrics")
        threads = stack.enter_context(ThreadPoolExecutor(2, "agent"))
        stack.callback(stop.set)
        running = [threads.submit(part.run, stop) for part in (watcher, node) if part]
        # The kernel may give a signal to another thread, which would not end a plain wait.
        while not (stop.wait(0.5) or any(part.done() for part in running)):
            pass
    for part in running:
        part.result()
