"""Lets commands share a set of options, and receive what is built from them as one value."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

_Command = Callable[..., Any]


def option_group(parameter: str) -> Callable[[_Command], Callable[[_Command], _Command]]:
    """Turn a function of some options into a decorator that gives a command those options.

    The command receives the function's result as `parameter`. It may itself be a larger group.
    """
    return lambda build: functools.partial(_with_options, parameter, build)


def _with_options(parameter: str, build: _Command, command: _Command) -> _Command:
    shared = inspect.signature(build).parameters

    @functools.wraps(command)
    def with_group(**given: Any) -> Any:
        built = build(**{name: given.pop(name) for name in shared})
        return command(**given, **{parameter: built})

    own = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]
    everything = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    with_group.__signature__ = inspect.Signature(everything)  # type: ignore[attr-defined]
    with_group.__annotations__ = {p.name: p.annotation for p in everything}
    return with_group
