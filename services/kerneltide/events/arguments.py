"""What a trace says about an operator's inputs, besides their shapes."""

import msgspec

Value = bool | int | float | tuple[bool | int, ...] | None


class Arguments(msgspec.Struct, frozen=True, omit_defaults=True):
    """An `arguments` column holds this as JSON. A tuple has an entry for each input, or none."""

    #: As PyTorch spells them, such as "c10::BFloat16", "Scalar" or "TensorList".
    types: tuple[str, ...] = ()
    #: Flags, sizes and dimensions. None for a tensor, and for what may not leave the reader.
    values: tuple[Value, ...] = ()
    #: In elements. Empty for an input that is not one tensor.
    strides: tuple[tuple[int, ...], ...] = ()
    #: Inductor's own estimates for one call of a Triton kernel; 0 where it gives none.
    flop: int = 0
    size_bytes: int = 0

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode() if self != _NONE else ""

    @classmethod
    def from_text(cls, text: str) -> "Arguments":
        """Text that another publisher has spelled wrongly counts as no arguments."""
        try:
            return _DECODER.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return _NONE


_NONE = Arguments()
_DECODER = msgspec.json.Decoder(Arguments)
