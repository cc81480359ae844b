"""What a name means: an API call's role, a kernel's kind of work, an annotation's step."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kerneltide.base.errors import InputError
from kerneltide.columns.dictionaries import Memo
from kerneltide.events.vendors import Vendor, VendorTable

#: The group `step` is the step's number. All other named groups make up its load bucket.
STEP_PATTERNS = (
    r"^ProfilerStep#(?P<step>\d+)",
    # vLLM, with sums of query and key lengths, and with token counts alone.
    r"^execute_(?:\d+_)?context_(?P<context>\d+)\(sq(?P<tokens>\d+)sk\d+\w*\)"
    r"_generation_(?P<batch>\d+)\(sq\d+sk(?P<kv>\d+)",
    r"^execute_(?:\d+_)?context_(?P<context>\d+)\((?P<tokens>\d+)\)_generation_(?P<batch>\d+)",
    r"^execute_new_(?P<context>\d+)_cached_(?P<batch>\d+)",
    # SGLang.
    r"^step\[(?P<mode>\w+) bs=(?P<batch>\d+)(?: toks=(?P<tokens>\d+))?",
)

# The key length grows with every decoded token, so exact values would never meet again.
_KV_SIGNIFICANT_BITS = 6
_MAX_DIGITS = 18
# Thousands of long kernel names fit, and a stream of ever new ones cannot fill the memory.
_CACHED_BYTES = 8 * 2**20


class Step(NamedTuple):
    number: int
    bucket: str


class Names:
    """Remembers its answers, since a workload repeats the same names in every capture."""

    def __init__(self, vendors: Sequence[Vendor], step_patterns: Sequence[str]) -> None:
        self._given = tuple(vendors), tuple(step_patterns)
        table = VendorTable(vendors)
        self._patterns = [_step_pattern(p) for p in (*step_patterns, *STEP_PATTERNS)]
        self.role = Memo(table.role, _CACHED_BYTES).__getitem__
        self.work = Memo(table.work, _CACHED_BYTES).__getitem__
        self.step = Memo(self._step, _CACHED_BYTES).__getitem__

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Names, self._given

    def _step(self, name: str) -> Step | None:
        for pattern in self._patterns:
            if match := pattern.search(name):
                groups = {key: value for key, value in match.groupdict().items() if value}
                number = _whole_number(groups.pop("step", ""))
                if (kv := _whole_number(groups.get("kv", ""))) > 0:
                    coarse = max(kv.bit_length() - _KV_SIGNIFICANT_BITS, 0)
                    groups["kv"] = str(kv >> coarse << coarse)
                return Step(number, ",".join(f"{key}={value}" for key, value in groups.items()))
        return None


def _whole_number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else -1


def _step_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"bad step pattern {pattern!r}: {error}") from None
