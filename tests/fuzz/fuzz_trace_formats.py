"""Fuzzes the values in each text format of trace, through to the wire. Needs atheris.

python -m tests.fuzz.fuzz_trace_formats -max_total_time=60
"""

import json

import atheris

from tests.fuzz.harness import FOLDER, fuzz, mutate_json

with atheris.instrument_imports(include=["kerneltide.readers"]):
    from kerneltide.base.errors import InputError
    from kerneltide.readers.files import read_file
    from kerneltide.wire.batches import encode_capture
    from kerneltide.wire.codec import decode
    from tests.readers import test_rocprof, test_tvm
    from tests.support.execution_pair import device_trace
    from tests.support.trace_text import events, trace

SEEDS = [
    trace(events(2)),
    json.dumps(device_trace()).encode(),
    test_rocprof._json(test_rocprof._process()),
    test_rocprof.TABLES["kernel_trace"].encode(),
    test_tvm._report(test_tvm._call("dense", 10.001, 2), test_tvm._call("nop", 3, device="cpu0")),
]


def read_and_publish(data):
    (path := FOLDER / "trace").write_bytes(data)
    try:
        captures = read_file(path).captures
    except InputError:
        return
    for capture in captures:
        for _, message in encode_capture(capture):
            assert decode(message).capture == capture.info


if __name__ == "__main__":
    fuzz(read_and_publish, SEEDS, mutate_json)
