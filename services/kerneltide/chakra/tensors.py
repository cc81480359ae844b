"""The tensors among an operator's recorded arguments."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kerneltide.chakra.execution_trace import Arguments


class Tensor(NamedTuple):
    #: Shared by views of the same memory; 0 for an undefined tensor.
    storage: int
    size_bytes: int


def tensors(arguments: Arguments) -> Iterator[Tensor]:
    for value, kind in zip(arguments.values, arguments.types, strict=False):
        if isinstance(kind, str) and "Tensor" in kind:
            yield from _within(value)


def _within(value: Any) -> Iterator[Tensor]:
    pending = [value]
    while pending:
        match pending.pop():
            case [int(), int(storage), int(), int(count), int(width), *_]:
                yield Tensor(storage, max(count * width, 0))
            case list(items):
                pending.extend(reversed(items))
