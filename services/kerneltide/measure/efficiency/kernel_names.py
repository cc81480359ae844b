"""What the name of a GPU event tells that its operator's arguments do not."""

import re

from kerneltide.columns.dictionaries import Memo

#: Where a call's kernels show several of these, the last in this list is taken.
KERNEL_DTYPES = (
    *("", "8bit", "16bit", "32bit", "64bit", "bool", "int64"),
    *("fp64", "fp32", "fp16", "bf16", "tf32"),
)
TF32 = KERNEL_DTYPES.index("tf32")
#: The code of a copy that crosses a bus, which the bandwidth of GPU memory does not bound.
OVER_A_BUS = -1

#: cuBLAS, cuDNN and CUTLASS kernels that use tensor cores on fp32, and hipBLASLt's.
_TF32 = re.compile(
    r"tf32|xf32|tensorop_s1688(?:gemm|fprop|dgrad|wgrad)_(?!b?f16)|_S_MX_|fmha_cutlass"
)
#: The first type among a template's parameters is that of the elements.
_ELEMENT = re.compile(
    r"[<,] ?(?:[\w:( )]{0,64}OpaqueType<(\d)u?>"
    r"|(c10::BFloat16|c10::Half|float|double|long|bool)[,>])"
)
_DTYPES = {"c10::BFloat16": "bf16", "c10::Half": "fp16", "float": "fp32", "double": "fp64"}
_DTYPES |= {"long": "int64", "bool": "bool", "1": "8bit", "2": "16bit", "4": "32bit", "8": "64bit"}
_BUS = re.compile(r"[HP]to[DHP]|[HP]2[DHP]|Dto[HP]|D2[HP]|HOST_TO|TO_HOST|Host ->|-> Host")


def _code(name: str) -> int:
    if name[:6].lower() in ("memcpy", "memory") and _BUS.search(name):
        return OVER_A_BUS
    if _TF32.search(name):
        return TF32
    found = _ELEMENT.search(name)
    return KERNEL_DTYPES.index(_DTYPES.get(found[1] or found[2], "")) if found else 0


#: By name, an index into `KERNEL_DTYPES`, or `OVER_A_BUS`.
CODES = Memo(_code, max_bytes=4 * 2**20)
