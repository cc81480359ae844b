"""Options from the environment and the TOML file. A flag beats a variable beats the file."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kerneltide.events.errors import InputError

_Section = TypeVar("_Section")

DEFAULT_FILE = Path("kerneltide.toml")
MAX_FILE_BYTES = 2**20

_path = DEFAULT_FILE
_values: dict[str, Any] = {}


def use_file(path: str | None) -> None:
    """Read the named file, or kerneltide.toml in the current folder if there is one."""
    global _path, _values
    _path = Path(path) if path else DEFAULT_FILE
    _values = _read(_path) if path or _path.is_file() else {}


def section(name: str, kind: type[_Section], default: Any = None) -> _Section:
    """Read a table of the file, or with a `default` any other value, as `kind`."""
    value = _values.get(name, {} if default is None else default)
    if isinstance(value, dict):
        value = {key.replace("-", "_"): item for key, item in value.items()}
        if name in _option_tables:
            value = {
                k: v for k, v in value.items() if k not in _option_tables[name] - _fields(kind)
            }
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{_path}: in {name}: {error}") from None


#: A table named after the running command holds its options, and maybe a section's keys too.
_option_tables: dict[str, set[str]] = {}


def bind(command: Any, name: str) -> dict[str, Any]:
    """Give each option its KERNELTIDE_ variable, and return the defaults from the file."""
    own = _values.get(name)
    given = {**_values, **own} if isinstance(own, dict) else _values
    given = {key.replace("-", "_"): value for key, value in given.items()}
    defaults = {sub: bind(child, name) for sub, child in getattr(command, "commands", {}).items()}
    for parameter in command.params:
        flag = next((flag for flag in parameter.opts if flag.startswith("--")), None)
        if flag is None:
            continue
        key = flag[2:].replace("-", "_")
        _option_tables.setdefault(name, set()).add(key)
        parameter.envvar = parameter.envvar or f"KERNELTIDE_{key.upper()}"
        if key in given and not isinstance(given[key], dict):
            defaults[parameter.name] = _as_typed(given[key], parameter.multiple)
    return defaults


def _as_typed(value: Any, multiple: bool) -> Any:
    """Spell a TOML value as it would be typed, so that one parser checks both."""
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    return items if multiple else ",".join(items)


def _fields(kind: type) -> set[str]:
    return set(getattr(kind, "__struct_fields__", ()))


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
