"""Lets commands share a set of options, and receive what is built from them as one value."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

_Command = Callable[..., Any]


def option_group(parameter: str, build: Callable[..., object]) -> Callable[[_Command], _Command]:
    """Make a decorator that replaces a command's `parameter` by the parameters of `build`.

    It can also decorate the `build` of a larger group.
    """
    shared = inspect.signature(build).parameters

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def with_group(**given: Any) -> Any:
            built = build(**{name: given.pop(name) for name in shared})
            return command(**given, **{parameter: built})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]
        everything = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
        with_group.__signature__ = inspect.Signature(everything)  # type: ignore[attr-defined]
        with_group.__annotations__ = {p.name: p.annotation for p in everything}
        return with_group

    return decorate
