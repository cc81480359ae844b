"""`kerneltide linker`."""

from typing import TYPE_CHECKING

from kerneltide.cli import serving
from kerneltide.cli.connection import with_connection
from kerneltide.log.location import LogLocation

if TYPE_CHECKING:
    from kerneltide.log.consume.loop import LoopConfig


@with_connection
@serving.with_loop
@serving.with_linking
def linker(
    *,
    listen: serving.Listen = serving.LOOPBACK,
    port: serving.Port = serving.LINKER_PORT,
    linking: "serving.Linking",
    loop: "LoopConfig",
    location: LogLocation,
) -> None:
    """Join host and GPU events into windows. Start more linkers to share the work."""
    from kerneltide.serve import assemble

    with assemble.open_service(location, listen, port, loop) as service:
        assemble.add_linker(service, *linking)
        service.run()
