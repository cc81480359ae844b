"""`kerneltide simulator`."""

import typer

from kerneltide.cli import serving
from kerneltide.cli.connection import with_connection
from kerneltide.log.location import LogLocation

app = typer.Typer()


@app.command()
@with_connection
def simulator(
    *,
    listen: serving.Listen = serving.LOOPBACK,
    port: serving.Port = serving.METRICS_PORT,
    checkpoint_interval: serving.CheckpointInterval = serving.CHECKPOINT_INTERVAL,
    session_timeout: serving.SessionTimeout = serving.SESSION_TIMEOUT,
    log_format: serving.LogFormatOption = serving.LogFormat.AUTO,
    log_level: serving.LogLevelOption = serving.LogLevel.INFO,
    location: LogLocation,
) -> None:
    """Simulate windows, detect drift and serve /metrics. Start more to share the work."""
    from kerneltide.cli.drift import fleet_config
    from kerneltide.serve import assemble, logs

    config = fleet_config()
    loop = serving.loop_config(checkpoint_interval, session_timeout)
    logs.configure(log_format, log_level)
    with assemble.open_service(location, listen, port, loop) as service:
        assemble.add_simulator(service, config)
        service.run()
