"""The reader of PyTorch traces on one core, beside the work that no reader of JSON can avoid.

python -m benchmarks.parsing [--traces ../shared/traces]
"""

import argparse
import json
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import msgspec

from benchmarks.measuring import spread
from kerneltide.readers.content import unpacked
from kerneltide.readers.files import read_file
from kerneltide.readers.reading import Tally

ROUNDS = 9
#: What the profiler records only if it is asked for stacks and memory.
EXTRAS = ("python_function", "cpu_instant_event")


def inflate(path: Path) -> None:
    with path.open("rb") as file:
        deque(unpacked(file, Tally()), maxlen=0)


def without_extras(text: bytes) -> bytes:
    """Each event stays as it was written, since its layout is much of the cost."""
    members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    events = msgspec.json.decode(members["traceEvents"], type=list[msgspec.Raw])
    kept = [event for event in events if json.loads(bytes(event)).get("cat") not in EXTRAS]
    return msgspec.json.encode({**members, "traceEvents": kept})


def cpu_ms(work: Callable[[], object]) -> float:
    began_s = time.process_time()
    work()
    return (time.process_time() - began_s) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=Path("../shared/traces"))
    packed = parser.parse_args().traces / "kineto/h100-owlv2.json.gz"
    with packed.open("rb") as file:
        text = b"".join(unpacked(file, Tally()))
    lean_text = without_extras(text)
    with tempfile.TemporaryDirectory() as folder:
        plain, lean = Path(folder, "plain.json"), Path(folder, "lean.json")
        plain.write_bytes(text)
        lean.write_bytes(lean_text)
        (capture,) = captures = read_file(packed).captures
        (bare,) = read_file(lean).captures
        is_same = bare.gpu == capture.gpu and len(bare.cpu) == len(capture.cpu)
        if read_file(plain).captures != captures or not is_same:
            raise SystemExit("the three files give different captures")
        check = msgspec.json.Decoder(msgspec.Raw).decode
        works: dict[str, Callable[[], object]] = {
            "reader, gzipped": lambda: read_file(packed),
            "reader, plain": lambda: read_file(plain),
            "reader, plain and lean": lambda: read_file(lean),
            "inflating alone": lambda: inflate(packed),
            "checking the JSON alone": lambda: check(text),
            "checking the lean JSON alone": lambda: check(lean_text),
        }
        rounds = [[cpu_ms(work) for work in works.values()] for _ in range(ROUNDS)]
    events = len(capture.cpu) + len(capture.gpu)
    print(f"h100-owlv2, {events:,} events kept from {len(text) / 1e6:.0f} MB")
    print(f"Lean, without Python frames and memory events, it is {len(lean_text) / 1e6:.0f} MB")
    for name, times_ms in zip(works, zip(*rounds, strict=True), strict=True):
        rates = [events / ms * 1000 for ms in times_ms]
        print(f"  {name}: {spread(times_ms, ' ms')}; {spread(rates)} events per CPU second")
    return 0


if __name__ == "__main__":
    sys.exit(main())
