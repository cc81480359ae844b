"""The metrics and probes of `agent --watch` and `agent --serve`."""

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from kerneltide.agent.metrics import AgentCollector
from kerneltide.agent.node import NodeAgent
from kerneltide.agent.watch import Watcher
from kerneltide.serve.http import METRICS_TYPE, Request, Response, Server, verdict
from kerneltide.serve.lanes import Lane


def agent_server(watcher: Watcher | None, node: NodeAgent | None, host: str, port: int) -> Server:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(AgentCollector(watcher, node))

    def readiness(request: Request) -> Response:
        senders = [part.sender for part in (watcher, node) if part]
        return verdict([one.trouble or "starting" for one in senders if not one.ready][:1])

    server = Server(host, port)
    server.mount(
        "/metrics", lambda _: Response(generate_latest(registry), 200, METRICS_TYPE), Lane(1)
    )
    server.mount("/healthz", lambda _: verdict([]))
    server.mount("/readyz", readiness)
    return server
