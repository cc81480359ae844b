"""The entry point: signals, exit statuses and the wording of failures."""

import gc
import os
import signal
import sys
from typing import NoReturn

from kerneltide.base.errors import InputError, KerneltideError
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
    """Typer's own `main` would turn Ctrl-C and a closed pipe into other statuses than ours."""
    import typer

    from kerneltide.cli.root import root_command

    root = root_command()
    context = typer.Context(root, info_name="kerneltide", help_option_names=["-h", "--help"])
    if not arguments:
        print(context.get_help(), file=sys.stderr)
        return 2
    try:
        root.parse_args(context, arguments)
        root.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        command = f"kerneltide {context.invoked_subcommand or ''}".strip()
        raise InputError(f"{error.format_message()}\nSee `{command} --help`.") from None
    return 0
