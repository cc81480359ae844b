"""The table of GPU models and their peaks. Imports no NumPy."""

import msgspec

#: The types that a model may have a peak for. "fp32" is without TF32.
PEAK_DTYPES = ("bf16", "fp16", "fp8", "fp4", "int8", "tf32", "fp32", "fp64")


class GpuModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    #: Memory bandwidth, in 10**9 bytes a second.
    gb_per_s: float
    #: Dense rates by type, in 10**12 FLOPs a second. Vendors' headline figures assume sparsity.
    tflops: dict[str, float]
    #: A regular expression, searched for in the trace's name for the GPU, whatever its case.
    #: Without one, that name must contain `name`.
    match: str = ""


# Name, pattern, GB/s, then TFLOP/s in the order of `PEAK_DTYPES`. The first row that matches wins.
# These are the vendors' datasheet figures, not measurements. An MI250 shows as two GPUs, and its
# row is for one of them.
_ROWS = (
    ("GB200", r"\bGB200\b", 8000, 2500, 2500, 5000, 10000, 5000, 1250, 80, 40),
    ("B200", r"\bB200\b", 8000, 2250, 2250, 4500, 9000, 4500, 1125, 75, 37),
    ("GH200 144 GB", r"\bGH200 144G", 4900, 989, 989, 1979, 0, 1979, 495, 67, 67),
    ("GH200", r"\bGH200\b", 4000, 989, 989, 1979, 0, 1979, 495, 67, 67),
    ("H200 NVL", r"\bH200 NVL", 4800, 835, 835, 1671, 0, 1671, 418, 60, 60),
    ("H200", r"\bH200\b", 4800, 989, 989, 1979, 0, 1979, 495, 67, 67),
    ("H100 NVL", r"\bH[18]00 NVL", 3900, 835, 835, 1671, 0, 1671, 418, 60, 60),
    ("H100 PCIe", r"\bH[18]00.PCIe", 2039, 756, 756, 1513, 0, 1513, 378, 51, 51),
    ("H100 SXM", r"\bH100\b", 3350, 989, 989, 1979, 0, 1979, 495, 67, 67),
    ("H800", r"\bH800\b", 3350, 989, 989, 1979, 0, 1979, 495, 67, 1),
    ("H20", r"\bH20$", 4000, 148, 148, 296, 0, 296, 74, 44, 1),
    ("A100 80 GB PCIe", r"\bA[18]00.80GB.PCIe", 1935, 312, 312, 0, 0, 624, 156, 19.5, 19.5),
    ("A100 80 GB", r"\bA[18]00\b.*80GB|PG509-210", 2039, 312, 312, 0, 0, 624, 156, 19.5, 19.5),
    ("A100 40 GB", r"\bA[18]00\b.*40GB|PG509-200", 1555, 312, 312, 0, 0, 624, 156, 19.5, 19.5),
    ("A40", r"\bA40$", 696, 150, 150, 0, 0, 299, 75, 37.4, 0),
    ("A30", r"\bA30$", 933, 165, 165, 0, 0, 330, 82, 10.3, 10.3),
    ("A10G", r"\bA10G$", 600, 70, 70, 0, 0, 140, 35, 35, 0),
    ("A10", r"\bA10$", 600, 125, 125, 0, 0, 250, 62.5, 31.2, 0),
    ("L40S", r"\bL40S$", 864, 362, 362, 733, 0, 733, 183, 91.6, 0),
    ("L40", r"\bL40$", 864, 181, 181, 362, 0, 362, 90.5, 90.5, 0),
    ("L4", r"\bL4$", 300, 121, 121, 242, 0, 242, 60, 30.3, 0),
    ("RTX 6000 Ada", r"\bRTX 6000 Ada", 960, 364, 364, 729, 0, 729, 182, 91.1, 0),
    ("RTX A6000", r"\bRTX A6000$", 768, 155, 155, 0, 0, 310, 77.4, 38.7, 0),
    ("RTX 4090", r"\bRTX 4090$", 1008, 165, 165, 330, 0, 661, 82.6, 82.6, 0),
    ("RTX 3090", r"\bRTX 3090$", 936, 71, 71, 0, 0, 284, 35.6, 35.6, 0),
    ("V100S", r"\bV100S\b", 1134, 0, 130, 0, 0, 0, 0, 16.4, 8.2),
    ("V100 PCIe", r"\bV100.PCIe", 900, 0, 112, 0, 0, 0, 0, 14, 7),
    ("V100", r"\bV100\b", 900, 0, 125, 0, 0, 0, 0, 15.7, 7.8),
    ("T4", r"\bT4$", 320, 0, 65, 0, 0, 130, 0, 8.1, 0),
    ("MI355X", r"\bMI355", 8000, 2517, 2517, 5033, 10066, 5033, 0, 157, 78.6),
    ("MI350X", r"\bMI350", 8000, 2310, 2310, 4614, 9228, 4614, 0, 144, 72),
    ("MI325X", r"\bMI325", 6000, 1307, 1307, 2615, 0, 2615, 654, 163, 163),
    ("MI300X", r"\bMI300X", 5300, 1307, 1307, 2615, 0, 2615, 654, 163, 163),
    ("MI300A", r"\bMI300A", 5300, 981, 981, 1961, 0, 1961, 490, 123, 123),
    ("MI250X", r"\bMI250X", 1600, 191.5, 191.5, 0, 0, 191.5, 0, 47.9, 47.9),
    ("MI250", r"\bMI250\b", 1600, 181, 181, 0, 0, 181, 0, 45.3, 45.3),
    ("MI210", r"\bMI210\b", 1600, 181, 181, 0, 0, 181, 0, 45.3, 45.3),
    ("MI100", r"\bMI100\b", 1229, 92.3, 184.6, 0, 0, 184.6, 0, 46.1, 11.5),
)
#: A slice of a GPU has the whole one's name, and only a part of its peaks.
SLICE = r"\bMIG\b"
#: Some versions of ROCm give every GPU one of these names.
NAMELESS = ("", "AMD Radeon Graphics")
#: They are then told by compute capability, compute units and the most GiB of memory. One half of
#: an MI250 has the same properties as an MI210, and the same peaks.
BY_PROPERTIES = (
    ("9.0", 104, 64, "MI210"),
    ("9.0", 110, 64, "MI250X"),
    ("9.4", 228, 128, "MI300A"),
    ("9.4", 304, 192, "MI300X"),
    ("9.4", 304, 256, "MI325X"),
)


def built_in() -> list[GpuModel]:
    return [
        GpuModel(
            name, gb_per_s, {t: p for t, p in zip(PEAK_DTYPES, peaks, strict=True) if p}, match
        )
        for name, match, gb_per_s, *peaks in _ROWS
    ]
