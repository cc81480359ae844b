"""The entry point. It imports only the command that was asked for, to start quickly."""

import gc
import os
import signal
import sys
from typing import NoReturn

from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.cli.commands import COMMANDS, load_command
from kerneltide.cli.interruption import Interruption


def main() -> NoReturn:
    interruption = Interruption()
    try:
        _prepare()
        status = _status_of(sys.argv[1:])
    except BaseException:
        # An extension module that is interrupted as it loads raises an error of its own instead.
        if not interruption.number:
            raise
        status = 128 + interruption.number
    interruption.close()
    gc.freeze()  # Spares the exit a last walk over every object.
    sys.exit(status)


def _prepare() -> None:
    # No command multiplies matrices, and idle BLAS threads spin at start-up.
    # After --, a job follows, which would inherit the setting.
    if "--" not in sys.argv:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The default sets off a collection every few hundred objects, all through the imports.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def _status_of(arguments: list[str]) -> int:
    """Run the command, and word any failure that is no bug."""
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except (InputError, KerneltideError) as error:
        from kerneltide.base.plain import printable

        print(f"kerneltide: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:
        # Python flushes stdout once more on the way out; give that somewhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except MemoryError:
        print("kerneltide: out of memory", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"kerneltide: {error}", file=sys.stderr)
        return 1


def _dispatch(arguments: list[str]) -> int:
    config, arguments = _without_config(arguments)
    name = arguments[0] if arguments else ""
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(f"kerneltide {version('kerneltide')}")
        return 0
    if not name:
        print(_usage(), file=sys.stderr)
        return 2
    if name not in COMMANDS:
        raise InputError(f"no command {name!r}; `kerneltide --help` lists them")
    from kerneltide.cli import settings

    settings.use_file(config or os.environ.get("KERNELTIDE_CONFIG"))
    return _invoke(name, arguments[1:])


def _invoke(name: str, arguments: list[str]) -> int:
    import typer

    from kerneltide.cli import settings

    command = load_command(name)
    defaults = settings.bind(command, name)
    try:
        with command.make_context(
            f"kerneltide {name}",
            arguments,
            default_map=defaults,
            help_option_names=["-h", "--help"],
        ) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        hint = f"See `kerneltide {name} --help`."
        raise InputError(f"{error.format_message()}\n{hint}") from None
    return 0


def _without_config(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Take out --config, which every command accepts and which is needed before parsing."""
    for at, argument in enumerate(arguments):
        if argument == "--":
            break
        if argument.startswith("--config="):
            return argument.partition("=")[2], arguments[:at] + arguments[at + 1 :]
        if argument == "--config":
            if at + 1 == len(arguments):
                raise InputError("--config needs the path of a TOML file")
            return arguments[at + 1], arguments[:at] + arguments[at + 2 :]
    return None, arguments


def _usage() -> str:
    return "\n".join(
        [
            "Usage: kerneltide COMMAND [OPTIONS]",
            "",
            "Continuous GPU profiling for a fleet.",
            "",
            *(f"  {name:<10} {summary}" for name, summary in COMMANDS.items()),
            "",
            "`kerneltide COMMAND --help` lists a command's options. They also come from",
            "KERNELTIDE_* variables and from a TOML file (--config FILE).",
        ]
    )
