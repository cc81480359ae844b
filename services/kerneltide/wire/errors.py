"""The one error that decoding raises."""


class WireError(ValueError):
    """Bytes that are not a valid message. The text gives the cause."""
