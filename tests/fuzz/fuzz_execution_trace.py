"""Fuzzes the reader of execution traces, through to a Chakra file and its replay. Needs atheris.

mkdir corpus && cp tests/frozen/linked-trace-v1.json corpus
python -m tests.fuzz.fuzz_execution_trace corpus -max_total_time=60
"""

import io
import json
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

from tests.support.execution_pair import write_pair

with atheris.instrument_imports(
    include=["kerneltide.readers.execution_trace", "kerneltide.reports"]
):
    from kerneltide.events.errors import InputError
    from kerneltide.readers.execution_trace import parse_execution_trace
    from kerneltide.reports.chakra.convert import convert
    from kerneltide.reports.chakra.et_file import write_et
    from kerneltide.reports.chakra.link import link_traces, write_linked
    from kerneltide.reports.chakra.replay import replay

FOLDER = tempfile.TemporaryDirectory()
HOST, DEVICE = write_pair(Path(FOLDER.name))
VALUES = [
    0,
    1,
    2,
    5,
    -1,
    2**62,
    -(2**62),
    2**64,
    1e15,
    0.5,
    "",
    "42",
    "kernel",
    None,
    True,
    [],
    [3],
    {},
]


def mutate(data, max_size, seed):
    """Most changes to bytes only break the JSON, so change its values too."""
    chance = random.Random(seed)
    with suppress(ValueError, RecursionError):
        if chance.random() < 0.8:
            holder = [json.loads(data)]
            slots = list(_slots(holder))
            for _ in range(chance.randint(1, 3)):
                (parent, key), (other, other_key) = chance.choices(slots, k=2)
                parent[key] = chance.choice([other[other_key], *chance.sample(VALUES, 3)])
            return json.dumps(holder[0]).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def _slots(parent):
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(value, dict | list):
            yield from _slots(value)


def link_and_convert(data):
    try:
        trace = parse_execution_trace(data, "fuzzed")
        if not trace.is_linked:
            HOST.write_bytes(data)
            trace = link_traces(HOST, DEVICE).trace
    except InputError:
        return
    write_linked(linked := io.BytesIO(), trace)
    conversion = convert(parse_execution_trace(linked.getvalue(), "linked"))
    write_et(io.BytesIO(), conversion.metadata, conversion.nodes)
    replay(conversion.nodes)


if __name__ == "__main__":
    atheris.Setup(sys.argv, link_and_convert, custom_mutator=mutate)
    atheris.Fuzz()
