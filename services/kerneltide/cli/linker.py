"""`kerneltide linker`."""

import typer

from kerneltide.cli import options, serving
from kerneltide.cli.connection import with_connection
from kerneltide.log.location import LogLocation

app = typer.Typer()


@app.command()
@with_connection
def linker(
    *,
    listen: serving.Listen = serving.LOOPBACK,
    port: serving.Port = serving.LINKER_PORT,
    window: options.WindowOption = "60s",
    silence: serving.Silence = serving.SILENCE,
    state_limit: serving.StateLimit = serving.STATE_LIMIT,
    source_state_limit: serving.SourceStateLimit = serving.SOURCE_STATE_LIMIT,
    source_captures: serving.SourceCaptures = serving.SOURCE_CAPTURES,
    remember_captures: serving.RememberCaptures = serving.REMEMBER_CAPTURES,
    checkpoint_interval: serving.CheckpointInterval = serving.CHECKPOINT_INTERVAL,
    session_timeout: serving.SessionTimeout = serving.SESSION_TIMEOUT,
    log_format: serving.LogFormatOption = serving.LogFormat.AUTO,
    log_level: serving.LogLevelOption = serving.LogLevel.INFO,
    location: LogLocation,
) -> None:
    """Join host and GPU events into windows. Start more linkers to share the work."""
    from kerneltide.serve import assemble, logs

    config = options.linker_config(window)
    limits = serving.linker_limits(
        silence, state_limit, source_state_limit, source_captures, remember_captures
    )
    loop = serving.loop_config(checkpoint_interval, session_timeout)
    logs.configure(log_format, log_level)
    with assemble.open_service(location, listen, port, loop) as service:
        assemble.add_linker(service, config, limits)
        service.run()
