"""The linker core on one core, from decoded batches to windows, and the wire's cost.

python -m benchmarks.linker_core [--traces ../shared/traces]
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import Verdicts
from kerneltide.events.batch import Batch
from kerneltide.events.capture import Capture
from kerneltide.events.details import Details
from kerneltide.linker.capture import CaptureLinker
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import read_file
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import decode_as

ROUNDS, CAPTURES = 7, 40
WITH_STACKS = ("h100-owlv2", "h100-bert", "h100-qwen", "mi300-bert", "mi300-qwen")


def millions_per_second(batches: list[Batch], config: LinkerConfig) -> float:
    info, linked = batches[0].capture, 0
    began_s = time.process_time()
    for _ in range(CAPTURES):
        linker = CaptureLinker(info, config)
        for batch in batches:
            linked += sum(int((window.gpu.launch >= 0).sum()) for window in linker.add(batch))
    took_s = time.process_time() - began_s
    if linked != CAPTURES * info.gpu_events:
        raise SystemExit(f"only {linked} events were linked")
    return CAPTURES * (info.cpu_events + info.gpu_events) / took_s / 1e6


def wire_bytes(capture: Capture) -> int:
    return sum(len(message) for _, message in encode_capture(capture))


def without_stacks(capture: Capture) -> Capture:
    """The same capture as if it had been recorded without them."""
    cpu, memory = (
        table.replace(frames=np.full_like(table.frames, -1))
        for table in (capture.cpu, capture.details.memory)
    )
    return Capture(capture.info, cpu, capture.gpu, Details(memory=memory))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=Path("../shared/traces"))
    folder = parser.parse_args().traces / "kineto"
    (capture,) = read_file(folder / "h100-owlv2.json.gz").captures
    messages = [message for _, message in encode_capture(capture)]
    batches, events = [decode_as(m, Batch) for m in messages], len(capture.cpu) + len(capture.gpu)
    config, verdicts = LinkerConfig(), Verdicts()
    print(f"h100-owlv2, {events:,} events")
    rates = [millions_per_second(batches, config) for _ in range(ROUNDS)]
    verdicts.at_least("linker core", rates, 5, " M events per CPU second")
    verdicts.at_most("wire", [sum(map(len, messages)) / events], 8, " bytes per event")
    for name in WITH_STACKS:
        (capture,) = read_file(folder / f"{name}.json.gz").captures
        added = wire_bytes(capture) / wire_bytes(without_stacks(capture)) - 1
        verdicts.at_most(f"what stacks add to {name}", [100 * added], 33.3, "%")
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
