"""Fuzzes the trace readers' repair of damaged text. Needs atheris.

python -m tests.fuzz.fuzz_trace_repair -max_total_time=60 -max_len=400 -len_control=0

An input is a list of edits to a trace. Reading must end in a capture or an `InputError`,
give the same events whatever the chunk size, and lose no distant event without saying so.
"""

import atheris

from tests.fuzz.harness import FOLDER, fuzz
from tests.support.trace_text import LAYOUTS, events, trace

with atheris.instrument_imports(include=["kerneltide.readers"]):
    from kerneltide.base.errors import InputError
    from kerneltide.events.losses import REASONS
    from kerneltide.readers import content
    from kerneltide.readers.files import read_file

LAUNCHES = 24
SOUND = [trace(events(LAUNCHES), layout) for layout in LAYOUTS]
#: Every kernel's name needs mending here, which a chunk at a time must do as an event at a time.
MISNAMED = [text.replace(b"kernel_", b'a "b" C:\\x ') for text in SOUND]
PIECES = [*(bytes([byte]) for byte in b'"\\{}[],:\n\0\xff'), b"nan", b"null", b'"ph":', b"\\ud800"]
MOST_EDITS = 3


def read(path, chunk_bytes):
    content.CHUNK_BYTES = chunk_bytes
    try:
        return read_file(path)
    except InputError:
        return None


def test_one_input(data):
    source = atheris.FuzzedDataProvider(data)
    text = bytearray(source.PickValueInList(SOUND + MISNAMED))
    for _ in range(source.ConsumeIntInRange(1, MOST_EDITS)):
        at, removed = source.ConsumeIntInRange(0, len(text)), source.ConsumeIntInRange(0, 12)
        added = source.PickValueInList(PIECES) + source.ConsumeBytes(source.ConsumeIntInRange(0, 6))
        text[at : at + removed] = added
    path = FOLDER / "trace.json"
    path.write_bytes(text)
    whole, chunked = read(path, 2**19), read(path, source.ConsumeIntInRange(500, 5000))
    assert (whole and whole.captures) == (chunked and chunked.captures)
    if whole and not any(REASONS[notice.code].severity == "loss" for notice in whole.notices):
        # An edit may turn the event that it hits into one of another kind, but no other event.
        assert len(whole.captures[0].gpu) >= LAUNCHES - MOST_EDITS


if __name__ == "__main__":
    fuzz(test_one_input)
