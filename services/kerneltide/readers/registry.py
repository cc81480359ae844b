"""The formats that we read, and the files that we know but do not read.

To add a format, write a module with `read(content, file)`, which yields captures, and add a line
to `READERS`. docs/extending.md has a worked example.
"""

from typing import NamedTuple


class Reader(NamedTuple):
    """A format. Give one way to recognise it, which also decides what `content` will be."""

    profiler: str
    #: Imported when the first such file is met. A leading dot stands for `readers.formats`.
    module: str
    #: A pattern that is found in the first 4 KiB. `content` is the file's chunks.
    head: bytes = b""
    #: A pattern that begins the name of a table in a SQLite file. `content` is a `Database`.
    table: str = ""
    #: The top-level key of a JSON array of any length. `content` is a `Document`, stopped there.
    array: str = ""
    #: Top-level keys whose values the `Document` keeps. Without `array`, the first one must occur.
    keys: tuple[str, ...] = ()


# Only these are read, since the rest of a header can hold the job's environment and its tokens.
_KINETO = ("baseTimeNanoseconds", "deviceProperties", "distributedInfo", "host_name", "kerneltide")
_ROCPROF_COLUMN = rb'(?is)\A(?!\s*[{\[]).*(start[_ ]timestamp|agent[_ ]type)[" ]*[,;\t|\r\n]'

READERS = [
    Reader("PyTorch", ".kineto", array="traceEvents", keys=_KINETO),
    Reader("rocprofv3", ".rocprof_json", array="rocprofiler-sdk-tool"),
    Reader("rocprofv3", ".rocprof_csv", head=_ROCPROF_COLUMN),
    Reader("Nsight Systems", ".nsys", table="CUPTI_ACTIVITY_KIND_|NVTX_|TARGET_INFO_"),
    Reader("TVM", ".tvm", keys=("calls", "device_metrics", "configuration")),
]

#: A pattern that the content starts with, the file names' suffixes, and what to tell the user.
NOT_READ: list[tuple[bytes, tuple[str, ...], str]] = [
    (rb"Obj\x01", (), "a recording; give it as a file to `kerneltide replay`"),
    (
        rb"NVIDIA Tegra Profiler Report",
        (".nsys-rep", ".qdrep"),
        "a Nsight Systems report; export it first with `nsys export --type sqlite {path}`",
    ),
    (rb"(?s).{257}ustar", (), "a tar archive; unpack it first"),
    (rb"PK\x03\x04", (), "a zip file; unpack it first"),
    (rb"\x28\xb5\x2f\xfd", (), "compressed with zstd; unpack it first"),
    (rb"\xfd7zXZ\0", (), "compressed with xz; unpack it first"),
    (rb"BZh", (), "compressed with bzip2; unpack it first"),
]
