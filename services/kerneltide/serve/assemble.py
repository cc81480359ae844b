"""Puts the stages into a service."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from kerneltide.base.allocator import keep_freed_memory
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import LoopConfig
from kerneltide.log.location import LogLocation
from kerneltide.serve.access import Access
from kerneltide.serve.metrics import LinkerCollector
from kerneltide.serve.service import Service
from kerneltide.serve.signals import stop_on_signals

if TYPE_CHECKING:
    from kerneltide.fleet.config import FleetConfig


@contextmanager
def open_service(
    location: LogLocation, host: str, port: int, config: LoopConfig
) -> Iterator[Service]:
    """Connect, create missing topics and listen. The caller adds stages and calls `run`."""
    keep_freed_memory()
    with closing(location.open()) as log:
        service = Service(log, host, port, config)
        service.connection = location.options()
        with closing(service.server):
            log.ensure_topics()
            stop_on_signals(service.stop)
            yield service


def add_linker(service: Service, config: LinkerConfig, limits: LinkerLimits) -> None:
    stage = LinkerStage(service.log, config, limits)
    service.add_stage(stage)
    service.registry.register(LinkerCollector(stage))


def add_simulator(service: Service, config: "FleetConfig", access: Access) -> None:
    from kerneltide.fleet.metrics import exposition
    from kerneltide.fleet.service import FleetStage
    from kerneltide.fleet.triggers import Triggers
    from kerneltide.serve.page import add_page
    from kerneltide.simulator.service import SimulateStage

    stage = FleetStage(config, Triggers(service.log, config.drift))
    service.add_stage(SimulateStage())
    service.add_stage(stage)
    service.expositions.append(lambda: exposition([*stage.held().values()]))
    add_page(service, stage, config, access)
