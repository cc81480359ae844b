"""`kerneltide` itself. It imports only the command that was asked for, to start quickly."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from kerneltide.cli import settings
from kerneltide.cli.commands import COMMANDS, load_command


class _Root(TyperGroup):
    """Its commands hold only their line of the help, until one is chosen."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, settings.bind(load_command(str(name)), str(name)), rest


def root_command() -> TyperGroup:
    version = TyperOption(
        param_decls=["--version"], is_flag=True, callback=_print_version, help="Show the version."
    )
    return _Root(
        commands=[TyperCommand(name, short_help=summary) for name, summary in COMMANDS.items()],
        params=[settings.config_option(), version],
        help="Continuous GPU profiling for a fleet.",
        epilog="`kerneltide COMMAND --help` lists a command's options. They also come from "
        "KERNELTIDE_* variables and from a TOML file.",
        rich_markup_mode=None,
    )


def _print_version(context: object, option: object, asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kerneltide {version('kerneltide')}")
        raise typer.Exit
