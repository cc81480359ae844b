"""`kerneltide simulator`."""

from typing import TYPE_CHECKING

from kerneltide.cli import serving
from kerneltide.cli.connection import with_connection
from kerneltide.cli.options import fleet_config
from kerneltide.log.location import LogLocation

if TYPE_CHECKING:
    from kerneltide.log.consume.loop import LoopConfig


@with_connection
@serving.with_loop
def simulator(
    *,
    listen: serving.Listen = serving.LOOPBACK,
    port: serving.Port = serving.METRICS_PORT,
    token_file: serving.TokenFile = None,
    allow_host: serving.AllowHost = None,
    loop: "LoopConfig",
    location: LogLocation,
) -> None:
    """Simulate windows, detect drift and serve /metrics. Start more to share the work."""
    from kerneltide.serve import assemble
    from kerneltide.serve.access import Access

    config, access = fleet_config(), Access.of(listen, token_file, allow_host or ())
    with assemble.open_service(location, listen, port, loop) as service:
        assemble.add_simulator(service, config, access)
        service.run()
