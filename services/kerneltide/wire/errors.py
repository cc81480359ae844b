"""The one error that decoding raises, unless the process itself is out of memory."""


class WireError(ValueError):
    """Bytes that are not a valid message. The text gives the cause."""


#: Damaged bytes can ask for any amount of memory, but refusing it leaves at least this much.
_SPARE_BYTES = 64 << 20


def raise_if_out_of_memory(error: Exception) -> None:
    """Keeps a process that has no memory left from calling good messages damaged."""
    if isinstance(error, MemoryError):
        bytes(_SPARE_BYTES)
