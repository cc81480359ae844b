"""The agents that `run` holds in its own process."""

import logging
from collections.abc import Sequence
from pathlib import Path

from kerneltide.agent.feed import feed_demo
from kerneltide.agent.files import publish_paths
from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.naming import Identity
from kerneltide.agent.watch import WatchConfig, watch
from kerneltide.analysis.replay_publish import republish
from kerneltide.analysis.sources import Input
from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice
from kerneltide.events.vendors import VendorTable
from kerneltide.serve.service import Service

logger = logging.getLogger(__name__)


def add_paths(
    service: Service,
    paths: Sequence[Path],
    identity: Identity,
    vendors: VendorTable,
    graphs: GraphOperators,
) -> None:
    """A bad file is logged and the rest are served. With no good file the service stops."""

    def publish(stop: object) -> None:
        published = publish_paths(
            service.log, paths, identity, vendors=vendors, graphs=graphs, parents=paths
        )
        if not published.captures:
            raise InputError("\n".join(published.errors))
        for notice in published.notices:
            logger.warning(notice.message, extra={"path": notice.path, "code": notice.code})
        for error in published.errors:
            logger.error("a file could not be read", extra={"cause": error})
        counts = {"captures": published.captures, "events": published.events}
        logger.info("published", extra=counts)

    service.add_task("files", publish, finishes_on_stop=False)


def add_recording(service: Service, path: Path) -> None:
    def publish(stop: object) -> None:
        notices: list[Notice] = []
        tally = republish(Input(path), service.log, None, notices)
        for notice in notices:
            logger.warning(notice.message, extra={"path": notice.path, "code": notice.code})
        logger.info("published", extra={"captures": len(tally.captures)})

    service.add_task("recording", publish, finishes_on_stop=False)


def add_watcher(service: Service, config: WatchConfig) -> None:
    service.add_task("watch", lambda stop: watch(service.log, config, stop))


def add_demo(service: Service) -> None:
    service.add_task("demo", lambda stop: feed_demo(service.log, stop))
