"""Whether `analyze` stays linear on awkward traces, each at two sizes ten times apart.

python -m benchmarks.shapes [--events 1000000]
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.analyze import analyze
from benchmarks.measuring import Verdicts, compile_sources, spread

ROUNDS = 3
START_US = 10**9
DAY_US = 86_400 * 10**6


def event(category: str, name: str, at_us: int, dur_us: int, correlation: int = 0) -> str:
    return (
        f'{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 1, "tid": 1,'
        f' "ts": {START_US + at_us}, "dur": {dur_us},'
        f' "args": {{"correlation": {correlation}, "device": 0, "stream": 7}}}}'
    )


def launched(name: str, at_us: int, correlation: int) -> Iterator[str]:
    yield event("cuda_runtime", "cudaLaunchKernel", at_us, 1, correlation)
    yield event("kernel", name, at_us + 5, 1, correlation)


def deep_nesting(count: int) -> Iterator[str]:
    for depth in range(count):
        yield event("cpu_op", f"op{depth % 50}", 2 * depth, 4 * (count - depth) + 2)
        yield from launched("k", 2 * depth + 1, depth + 1)


def distinct_names(count: int) -> Iterator[str]:
    for at in range(count):
        yield from launched(f"kernel_{at}", 2 * at, at + 1)


def one_launch(count: int) -> Iterator[str]:
    yield event("cuda_runtime", "cudaGraphLaunch", 0, 3, 1)
    for at in range(count):
        yield event("kernel", f"k{at % 50}", 5 + 2 * at, 1, 1)


def day_long_gap(count: int) -> Iterator[str]:
    for at in range(count):
        yield from launched("k", 2 * at + (DAY_US if 2 * at >= count else 0), at + 1)


def damaged_names(count: int) -> Iterator[str]:
    for at in range(count):
        yield from launched(f'a "quoted" C:\\path {at % 50}', 2 * at, at + 1)


SHAPES = (deep_nesting, distinct_names, one_launch, day_long_gap, damaged_names)


def write(shape: Callable[[int], Iterator[str]], kernels: int, path: Path) -> Path:
    path.write_text('{"traceEvents": [\n' + ",\n".join(shape(kernels)) + "\n]}")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="kernels in the larger trace")
    kernels, verdicts = parser.parse_args().events, Verdicts()
    compile_sources()
    with tempfile.TemporaryDirectory() as folder:
        for shape in SHAPES:
            paths = [write(shape, n, Path(folder, f"{n}.json")) for n in (kernels // 10, kernels)]
            rounds = [[analyze(path) for path in paths] for _ in range(ROUNDS)]
            if json.loads(rounds[0][1].output)["gpus"][0]["linked"] != kernels:
                raise SystemExit(f"{shape.__name__}: not every kernel was linked")
            cpu_s, peak_mb = [large.cpu_s for _, large in rounds], rounds[0][1].peak_mb
            print(f"{shape.__name__}: CPU {spread(cpu_s, ' s')}, peak {peak_mb:,.0f} MB")
            ratios = [large.cpu_s / small.cpu_s for small, large in rounds]
            verdicts.at_most("time for ten times the kernels", ratios, 11)
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
