"""What the roofline chart draws: a point for each operator and shapes, under its GPU's peaks."""

from kerneltide.measure.efficiency.cost import FAMILIES, MATRIX_FAMILIES
from kerneltide.measure.efficiency.operators import EFFICIENCY, spelled_shapes
from kerneltide.measure.scope import Scope
from kerneltide.reports.page.fleet_views import View

#: The chart keeps the operators that take the most time.
MAX_POINTS = 300


def roofline_view(scope: Scope) -> View:
    """Copies do no arithmetic, so they have no place on it. Only a type in use gets a roof."""
    rows = [row for row in scope[EFFICIENCY] if row.flops and row.bytes and row.tflops]
    drawn = rows[:MAX_POINTS]
    rated = [row for row in drawn if row.peak_tflops and row.peak_gb_per_s]
    matrix = [row for row in rated if FAMILIES.get(row.family) in MATRIX_FAMILIES]
    roofs: dict[tuple[str, float | None, float | None], list[str]] = {}
    for row in matrix or rated:
        dtypes = roofs.setdefault((row.gpu_model, row.peak_tflops, row.peak_gb_per_s), [])
        dtypes += [row.dtype] if matrix and row.dtype not in dtypes else []
    return {
        "points": [
            {
                "op": row.op,
                "family": row.family,
                "shapes": spelled_shapes(row.shapes),
                "dtype": row.dtype,
                "time_ns": row.gpu_ns + row.host_ns,
                "flops_per_byte": row.flops / row.bytes,
                "tflops": row.tflops,
                "gb_per_s": row.gb_per_s,
                "of_peak": row.of_peak,
                "bound": row.bound,
            }
            for row in drawn
        ],
        "point_count": len(rows),
        "roofs": [
            {"name": f"{model} {', '.join(dtypes)}".strip(), "tflops": tflops, "gb_per_s": gb_per_s}
            for (model, tflops, gb_per_s), dtypes in roofs.items()
        ],
    }
