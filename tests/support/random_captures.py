"""Small random captures with every awkwardness that the linker must cope with."""

import random

from kerneltide.events.capture import CaptureInfo, Source, seal
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents, GpuKind

BASE_NS = 1_700_000_000_000_000_000
KERNELS = ["gemm", "relu", "ncclKernel_AllReduce", "MEMORY_COPY_H2D", "é\n<b>"]


def table(kind, rows):
    """Build a table from one dict per row; a row may leave columns out."""
    specs = kind.columns()
    names = {name for row in rows for name in row}
    fills = {name: "" if specs[name].text else specs[name].fill for name in names}
    return kind.of(**{name: [row.get(name, fills[name]) for row in rows] for name in names})


def rows_of(events):
    """The reverse of `table`, with all columns."""
    columns = {
        name: events.text(getattr(events, name)) if spec.text else getattr(events, name).tolist()
        for name, spec in events.columns().items()
    }
    return [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]


def capture_of(cpu=(), gpu=(), rank=-1, **info):
    return seal(
        CaptureInfo(source=Source(rank=rank), **info), table(CpuEvents, cpu), table(GpuEvents, gpu)
    )


def random_capture(seed, events=120, span_us=400):
    """Times are whole microseconds, so that ties and equal extents are common."""
    rng = random.Random(seed)

    def when(longest_us):
        return {
            "start_ns": BASE_NS + rng.randrange(span_us) * 1000,
            "dur_ns": rng.randrange(rng.choice([3, 20, longest_us])) * 1000,
        }

    cpu, gpu = [], []
    for _ in range(rng.randrange(events)):
        kind = rng.choice([CpuKind.OP, CpuKind.OP, CpuKind.ANNOTATION, CpuKind.API, CpuKind.API])
        row = {"kind": kind, "thread": rng.choice("aab"), **when(span_us)}
        if kind == CpuKind.API:
            name = rng.choice(["cudaLaunchKernel", "cudaGraphLaunch", "cudaStreamSynchronize"])
            row |= {"name": name, "correlation": rng.choice([0, *range(5, 30)]), **when(30)}
        elif kind == CpuKind.OP:
            row |= {"name": f"op{rng.randrange(6)}", "shapes": f"[[{rng.randrange(3)}]]"}
        else:
            row["name"] = rng.choice(["note", f"ProfilerStep#{len(cpu)}", "step[DECODE bs=4]"])
        if cpu and rng.random() < 0.15:
            row |= {key: cpu[-1][key] for key in ("start_ns", "dur_ns", "thread")}
        cpu.append(row)
    for _ in range(rng.randrange(events)):
        gpu.append(
            {
                "kind": rng.choice([GpuKind.KERNEL] * 4 + [GpuKind.MEMCPY, GpuKind.MEMSET]),
                "name": rng.choice(KERNELS),
                "device": rng.randrange(2),
                "stream": rng.randrange(3),
                "correlation": rng.randrange(33),
                **when(100),
            }
        )
    return capture_of(cpu, gpu)
