"""Options from the environment and the TOML file. A flag beats a variable beats the file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.cli.commands import COMMANDS, load_command

_Section = TypeVar("_Section")

DEFAULT_FILE = Path("kerneltide.toml")
MAX_FILE_BYTES = 2**20

#: Keys that are read with `section`, and are no command's option.
_FILE_ONLY = {
    *("launch_retention", "clock_skew", "max_capture_events", "step_patterns", "vendors"),
    *("max_window_events", "secrets", "metrics", "drift"),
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
        options = _options_of(name) if unknown and name in COMMANDS else set()
        value = {key: item for key, item in value.items() if key not in unknown & options}
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{_path}: in {name}: {error}") from None


def bind(command: Any, name: str) -> dict[str, Any]:
    """Give each option its KERNELTIDE_ variable, and return the defaults from the file."""
    own = _values.get(name, {})
    _check_keys(name, own, set(_keys(command)))
    return _defaults(command, _values | own)


def _defaults(command: Any, given: dict[str, Any]) -> dict[str, Any]:
    subcommands = getattr(command, "commands", {})
    defaults = {name: _defaults(subcommand, given) for name, subcommand in subcommands.items()}
    for parameter in command.params:
        if key := _key(parameter):
            variable = f"KERNELTIDE_{key.upper()}"
            # A Kubernetes Service named kerneltide gives every pod KERNELTIDE_PORT=tcp://...
            if not (key == "port" and os.environ.get(variable, "").startswith("tcp://")):
                parameter.envvar = parameter.envvar or variable
            parameter.show_envvar = False
            if key in given and not isinstance(given[key], dict):
                defaults[parameter.name] = _as_typed(given[key], parameter.multiple)
    return defaults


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
        known |= _options_of(other)
    if unknown := _values.keys() - known:
        raise InputError(f"{_path}: {_unknown(min(unknown), known)}")


def _unknown(key: str, known: set[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, known, 1)
    return f"unknown key {key!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def _options_of(name: str) -> set[str]:
    return set(_keys(load_command(name)))


def _keys(command: Any) -> Iterator[str]:
    yield from filter(None, map(_key, command.params))
    for subcommand in getattr(command, "commands", {}).values():
        yield from _keys(subcommand)


def _key(parameter: Any) -> str:
    flag = next((flag for flag in parameter.opts if flag.startswith("--")), "")
    return flag[2:].replace("-", "_")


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
