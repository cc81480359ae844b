"""Options from the environment and the TOML file. A flag beats a variable beats the file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from typer.core import TyperOption

from kerneltide.base.errors import InputError
from kerneltide.cli.commands import COMMANDS, load_command
from kerneltide.measure.efficiency import settings as efficiency

_Section = TypeVar("_Section")

DEFAULT_FILE = Path("kerneltide.toml")
MAX_FILE_BYTES = 2**20

#: Keys that are read with `section`, and are no command's option.
_FILE_ONLY = {
    *("launch_retention", "clock_skew", "max_capture_events", "step_patterns", "vendors"),
    *("max_window_events", "secrets", "metrics", "drift", "efficiency", "prices"),
}
#: In a variable or at the top of the file, these are set for the agent. Taken as a selection, they
#: would hide every trace file from these commands.
_NOT_SHARED_WITH = {
    "workload": ["analyze", "sql", "load", "usage"],
    "host": ["analyze", "drift", "report", "compare", "sql", "load", "usage"],
}

_path = DEFAULT_FILE
_values: dict[str, Any] = {}


def use_file(path: str | None) -> None:
    """Read the named file, or kerneltide.toml in the current folder if there is one."""
    global _path, _values
    _path = Path(path) if path else DEFAULT_FILE
    _values = _underscored(_read(_path)) if path or _path.is_file() else {}


def section(name: str, kind: type[_Section], default: Any = None) -> _Section:
    """Read a table of the file, or with a `default` any other value, as `kind`."""
    value = _values.get(name, {} if default is None else default)
    if isinstance(value, dict):
        # A table named after a command may hold that command's options as well.
        fields = getattr(kind, "__struct_fields__", ())
        unknown = value.keys() - fields
        options = _keys(load_command(name)) if unknown and name in COMMANDS else set()
        value = {key: item for key, item in value.items() if key not in unknown & options}
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{_path}: in {name}: {error}") from None


def config_option(use: Callable[[Any], None] | None = None) -> TyperOption:
    """--config, which may stand before or after a command. It is read before other options."""

    def note(context: Any, option: object, path: str | None) -> None:
        context.meta["config"] = path or context.meta.get("config")
        if use:
            use(context)

    return TyperOption(
        param_decls=["--config"],
        metavar="FILE",
        help="Take options from this TOML file.",
        callback=note,
        is_eager=True,
        expose_value=False,
    )


def bind(command: Any, name: str) -> Any:
    """Let the command's options also come from KERNELTIDE_ variables and from the file."""
    keys = _keys(command)
    own_only = {key for key, commands in _NOT_SHARED_WITH.items() if name in commands}

    def use(context: Any) -> None:
        use_file(context.meta["config"] or os.environ.get("KERNELTIDE_CONFIG"))
        own = _values.get(name, {})
        _check_keys(name, own, keys)
        _use_efficiency()
        given = {key: value for key, value in _values.items() if key not in own_only} | own
        context.default_map = {
            option.name: _as_typed(given[key], option.multiple)
            for key, option in _options(context.command).items()
            if key in given and not isinstance(given[key], dict)
        }

    for part in _with_subcommands(command):
        for key, option in _options(part).items():
            variable = f"KERNELTIDE_{key.upper()}"
            # A Kubernetes Service named kerneltide gives every pod KERNELTIDE_PORT=tcp://...
            injected = key == "port" and os.environ.get(variable, "").startswith("tcp://")
            if not (injected or key in own_only):
                option.envvar = option.envvar or variable
            option.show_envvar = False
        part.params.append(config_option(None if hasattr(part, "commands") else use))
    return command


def _use_efficiency() -> None:
    """Put the user's GPU models and formulas in force, for whatever this process measures."""
    try:
        efficiency.use(section("efficiency", efficiency.EfficiencyConfig))
    except ValueError as error:
        raise InputError(f"{_path}: in efficiency: {error}") from None


def _check_keys(name: str, own: object, options: set[str]) -> None:
    """Refuse a misspelt key, which would otherwise silently leave a default in force."""
    if not isinstance(own, dict):
        raise InputError(f"{_path}: {name} must be a table, [{name}]")
    if name not in _FILE_ONLY and (unknown := own.keys() - options):
        raise InputError(f"{_path}: in {name}: {_unknown(min(unknown), options)}")
    known = options | _FILE_ONLY | COMMANDS.keys()
    for other in COMMANDS:
        if _values.keys() <= known:
            return
        known |= _keys(load_command(other))
    if unknown := _values.keys() - known:
        raise InputError(f"{_path}: {_unknown(min(unknown), known)}")


def _unknown(key: str, known: set[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, known, 1)
    return f"unknown key {key!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def _keys(command: Any) -> set[str]:
    return {key for part in _with_subcommands(command) for key in _options(part)}


def _with_subcommands(command: Any) -> list[Any]:
    return [command, *getattr(command, "commands", {}).values()]


def _options(command: Any) -> dict[str, Any]:
    """A command's options, by the key that each has in the file."""
    named = ((next((f for f in p.opts if f.startswith("--")), ""), p) for p in command.params)
    return {flag[2:].replace("-", "_"): p for flag, p in named if flag and p.expose_value}


def _as_typed(value: Any, multiple: bool) -> Any:
    """Spell a TOML value as it would be typed, so that one parser checks both."""
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    return items if multiple else ",".join(items)


def _underscored(table: dict[str, Any], depth: int = 2) -> dict[str, Any]:
    """Accept keys spelt as their flags are."""
    return {
        key.replace("-", "_"): _underscored(value, depth - 1)
        if isinstance(value, dict) and depth > 1
        else value
        for key, value in table.items()
    }


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(
                f"{path}: a configuration file may have {MAX_FILE_BYTES} bytes at most"
            )
        utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
        return tomllib.loads(data.decode("utf-16" if utf16 else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
