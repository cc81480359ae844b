"""Fuzzes the wire format, through to linking and replay. Needs atheris.

python -m tests.fuzz.fuzz_wire -max_total_time=60

The input patches a valid message: its Avro bytes, or a table's bytes before they are compressed,
which random damage to the message could never reach past zstd's checksum.
"""

from contextlib import suppress

import atheris
import zstandard

from tests.fuzz.harness import fuzz

with atheris.instrument_imports(include=["kerneltide"]):
    from kerneltide.demo.job import DemoJob
    from kerneltide.events.batch import Batch, batches_of
    from kerneltide.linker.capture import CaptureLinker, InvalidBatchError
    from kerneltide.linker.config import LinkerConfig
    from kerneltide.simulator.summary import simulate
    from kerneltide.wire.codec import WireError, codec_for, decode, encode

BATCHES = list(batches_of(DemoJob(ranks=2, steps=1, layers=1).round(0)[0]))
CONFIG = LinkerConfig()


def patched(data, patches):
    data = bytearray(data)
    for at in range(0, len(patches) - 2, 3):
        data[int.from_bytes(patches[at : at + 2]) % len(data)] = patches[at + 2]
    return bytes(data)


def feed(data):
    choice, patches = (data[0], data[1:]) if data else (0, b"")
    victim, other = BATCHES[choice & 1], BATCHES[~choice & 1]
    with suppress(WireError, InvalidBatchError):
        if choice & 2:
            batch = decode(patched(encode(victim), patches))
        else:
            record = codec_for(Batch).to_record(victim)
            table = record["events"]["table"]
            table["data"] = zstandard.compress(
                patched(zstandard.decompress(table["data"]), patches)
            )
            batch = codec_for(Batch).from_record(record)
        if batch.capture.id != other.capture.id:
            return
        linker = CaptureLinker(other.capture, CONFIG)
        for window in [*linker.add(other), *linker.add(batch)][:3]:
            for message in simulate(decode(encode(window))):
                encode(message)


if __name__ == "__main__":
    fuzz(feed)
