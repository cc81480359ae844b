"""Fuzzes the reader of execution traces, through to a Chakra file and simulates it. Needs atheris.

python -m tests.fuzz.fuzz_execution_trace -max_total_time=60
"""

import io
import json
from pathlib import Path

import atheris

from tests.fuzz.harness import FOLDER, fuzz, mutate_json
from tests.support.execution_pair import SCHEMAS, host_trace, write_pair

with atheris.instrument_imports(
    include=["kerneltide.chakra.execution_trace", "kerneltide.reports"]
):
    from kerneltide.base.errors import InputError
    from kerneltide.chakra.convert import convert
    from kerneltide.chakra.et_file import write_et
    from kerneltide.chakra.execution_trace import parse_execution_trace
    from kerneltide.chakra.link import link_traces, write_linked
    from kerneltide.chakra.simulation import simulate

HOST, DEVICE = write_pair(FOLDER)
LINKED = Path(__file__).parents[1] / "frozen/linked-trace-v1.json"
SEEDS = [LINKED.read_bytes(), *(json.dumps(host_trace(schema)).encode() for schema in SCHEMAS)]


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
    simulate(conversion.nodes)


if __name__ == "__main__":
    fuzz(link_and_convert, SEEDS, mutate_json)
