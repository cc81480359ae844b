"""Which partition a key belongs to: Kafka's default, so that any client agrees with both logs."""

from functools import lru_cache

_MASK = 0xFFFFFFFF
_MULTIPLIER = 0x5BD1E995
_SEED = 0x9747B28C


def partition_for(key: bytes | None, partitions: int) -> int:
    return 0 if key is None else (_murmur2(key) & 0x7FFFFFFF) % partitions


# kafka-python has this hash too, but importing it would slow every start on the embedded log.
@lru_cache(maxsize=4096)
def _murmur2(data: bytes) -> int:
    state = _SEED ^ len(data)
    whole = len(data) & ~3
    for at in range(0, whole, 4):
        word = int.from_bytes(data[at : at + 4], "little") * _MULTIPLIER & _MASK
        word = (word ^ word >> 24) * _MULTIPLIER & _MASK
        state = (state * _MULTIPLIER & _MASK) ^ word
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER & _MASK
    state = (state ^ state >> 13) * _MULTIPLIER & _MASK
    return state ^ state >> 15
