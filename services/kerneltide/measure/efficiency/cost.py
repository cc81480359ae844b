"""What one call of an operator has to do, whichever kernels do it. Imports no NumPy."""

from enum import IntEnum
from typing import NamedTuple


class Family(IntEnum):
    """Reports and the configuration spell these in lower case."""

    NONE = 0
    GEMM = 1
    ATTENTION = 2
    CONVOLUTION = 3
    NORMALIZATION = 4
    SOFTMAX = 5
    REDUCTION = 6
    ELEMENTWISE = 7
    COPY = 8
    EMBEDDING = 9
    OPTIMIZER = 10
    POOLING = 11
    #: Inductor's kernels, other than its matrix products.
    FUSED = 12
    OTHER = 13


FAMILIES = {family.name.lower(): family for family in Family if family}
#: These are held to the peak of the matrix units, and only their FLOPs count towards utilisation.
MATRIX_FAMILIES = (Family.GEMM, Family.ATTENTION, Family.CONVOLUTION)


class Cost(NamedTuple):
    family: Family
    #: The type in which it computes.
    dtype: str
    flops: float
    #: Each input read once and each output written once: the least that any kernel could move.
    bytes: float
    #: M, N and K of a GEMM.
    mnk: tuple[int, int, int] = (0, 0, 0)


def roofline_ns(
    flops: float, size_bytes: float, peak_flops_per_s: float, peak_bytes_per_s: float
) -> tuple[float, float]:
    """The least time for the arithmetic, and for the memory. The roofline time is the longer.

    Either is 0 where its peak is not known.
    """
    return (
        flops / peak_flops_per_s * 1e9 if peak_flops_per_s > 0 else 0.0,
        size_bytes / peak_bytes_per_s * 1e9 if peak_bytes_per_s > 0 else 0.0,
    )
