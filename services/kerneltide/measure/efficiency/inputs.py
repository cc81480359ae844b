"""An operator call's arguments, as PyTorch's profiler recorded them. Imports no NumPy.

Whatever is missing or makes no sense raises `ValueError`, which means "no figure for this call".
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from kerneltide.events.arguments import Arguments, Value

#: Bytes in an element. fp4 is stored in pairs, and a tensor's sizes count the pairs.
ITEM_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "fp4": 1,
    "fp8": 1,
    "fp16": 2,
    "bf16": 2,
    "fp32": 4,
    "fp64": 8,
    # A kernel that only moves elements may be compiled for their width alone.
    "8bit": 1,
    "16bit": 2,
    "32bit": 4,
    "64bit": 8,
}
#: From C++ names, as GCC, Clang and MSVC spell them.
DTYPES = {
    "float": "fp32",
    "double": "fp64",
    "c10::Half": "fp16",
    "c10::BFloat16": "bf16",
    "bool": "bool",
    "unsigned char": "uint8",
    "signed char": "int8",
    "int": "int32",
    **dict.fromkeys(["short int", "short", "short unsigned int", "unsigned short"], "int16"),
    **dict.fromkeys(["long int", "long", "long long", "__int64", "long unsigned int"], "int64"),
    **{f"c10::Float8_{f}": "fp8" for f in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    "c10::Float4_e2m1fn_x2": "fp4",
    "unsigned int": "int32",
}
#: By the number of a `torch.dtype`, which is how a scalar argument gives one.
_NUMBERED_DTYPES = {3: "int32", 4: "int64", 5: "fp16", 6: "fp32", 7: "fp64", 15: "bf16"}
#: PyTorch's own limits are 64 dimensions and 2**63 elements. No GPU holds 2**48.
_MAX_RANK, _MAX_ELEMENTS = 64, 2**48
_SHAPES = msgspec.json.Decoder(list[list[Any]])


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    #: How often `expand` has repeated each element without a copy.
    repeats: int = 1

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def nbytes(self) -> int:
        return self.numel * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("fp", "bf"))


def nbytes(tensors: Iterable[Tensor | None]) -> int:
    """The memory that they lie in. An element that is repeated counts once."""
    return sum(tensor.nbytes // tensor.repeats for tensor in tensors if tensor)


class Inputs:
    """An argument is given by its position, or by its name."""

    def __init__(self, shapes: str, arguments: str, kernel_dtype: str, names: str) -> None:
        """`names` are those of the first arguments, with spaces between.

        A trace does not say what a list of tensors holds, so that is taken from `kernel_dtype`,
        the type in the name of the call's kernel.
        """
        self.recorded = Arguments.from_text(arguments)
        self._shapes, self._types = _SHAPES.decode(shapes), self.recorded.types
        self._kernel_dtype, self._names = kernel_dtype, names.split()
        if len(self._shapes) != len(self._types):
            raise ValueError("shapes and types differ in number")

    def __len__(self) -> int:
        return len(self._types)

    def has(self, name: str) -> bool:
        return name in self._names

    def optional(self, which: int | str) -> Tensor | None:
        """The tensor, or None if this argument is something else or is absent."""
        if (at := self._position(which)) is None or self._types[at] == "TensorList":
            return None
        if dtype := DTYPES.get(self._types[at]):
            strides = self.recorded.strides
            return _checked(self._shapes[at], dtype, strides[at] if at < len(strides) else ())
        if self._shapes[at]:
            raise ValueError("a tensor of an unknown type")
        return None

    def tensor(self, which: int | str) -> Tensor:
        if (tensor := self.optional(which)) is None:
            raise ValueError("not a tensor")
        return tensor

    def tensors(self, start: int = 0, stop: int | None = None) -> list[Tensor]:
        return [t for at in range(len(self))[start:stop] if (t := self.optional(at))]

    def listed(self, which: int | str) -> list[Tensor]:
        """The tensors of a list. PyTorch records none for a list of over 30."""
        if (at := self._position(which)) is None or self._types[at] != "TensorList":
            return []
        if self._shapes[at] and self._kernel_dtype not in ITEM_BYTES:
            raise ValueError("a list of tensors of an unknown type")
        return [_checked(shape, self._kernel_dtype, ()) for shape in self._shapes[at]]

    def value(self, which: int | str) -> Value:
        at, values = self._position(which), self.recorded.values
        return values[at] if at is not None and at < len(values) else None

    def integers(self, which: int | str) -> list[int]:
        """A list, or one value as a list; empty if there is none. True is 1."""
        value = self.value(which)
        if isinstance(value, float):
            raise ValueError("not a whole number")
        return [] if value is None else [*value] if isinstance(value, tuple) else [value]

    def integer(self, which: int | str, default: int | None = None) -> int:
        values: Sequence[int | None] = self.integers(which)
        (value,) = values or [default]
        if value is None:
            raise ValueError("a scalar was not recorded")
        return value

    def dtype(self, which: int | str, default: str) -> str:
        return _NUMBERED_DTYPES.get(self.integer(which, -1), default)

    def _position(self, which: int | str) -> int | None:
        if isinstance(which, str):
            which = self._names.index(which) if which in self._names else -1
        return which if 0 <= which < len(self._types) else None


def _checked(shape: object, dtype: str, strides: tuple[int, ...]) -> Tensor:
    if not isinstance(shape, list) or len(shape) > _MAX_RANK:
        raise ValueError("not a shape")
    if not all(type(size) is int and 0 <= size <= _MAX_ELEMENTS for size in shape):
        raise ValueError("not a shape")
    if math.prod(shape) > _MAX_ELEMENTS:
        raise ValueError("too large a tensor")
    repeats = math.prod(size for size, stride in zip(shape, strides, strict=False) if not stride)
    return Tensor(tuple(shape), dtype, repeats or 1)
