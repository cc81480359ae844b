"""The metrics and probes of `agent --watch`."""

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from kerneltide.agent.metrics import WatchCollector
from kerneltide.agent.watch import Watcher
from kerneltide.serve.http import METRICS_TYPE, Request, Response, Server, verdict
from kerneltide.serve.lanes import Lane


def watcher_server(watcher: Watcher, host: str, port: int) -> Server:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(WatchCollector(watcher))

    def readiness(request: Request) -> Response:
        sender = watcher.sender
        return verdict([] if sender.ready else [sender.trouble or "starting"])

    server = Server(host, port)
    server.mount(
        "/metrics", lambda _: Response(generate_latest(registry), 200, METRICS_TYPE), Lane(1)
    )
    server.mount("/healthz", lambda _: verdict([]))
    server.mount("/readyz", readiness)
    return server
