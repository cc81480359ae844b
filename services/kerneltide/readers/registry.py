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
_ROCPROF_V1_COLUMN = rb'(?is)\A(?!\s*[{\[]).*\bkernelname[" ]*[,;\t|\r\n]'
# The first plane's length, perhaps its id, and its name.
_XPLANE = rb"(?s)\A\n.{1,5}(\x08.{1,10})?\x12.(/host:|/device:|Task Environment)"

READERS = [
    Reader("PyTorch", ".kineto", array="traceEvents", keys=_KINETO),
    Reader("rocprofv3", ".rocprof_json", array="rocprofiler-sdk-tool"),
    Reader("XPlane", ".xplane", head=_XPLANE),
    Reader("rocprofv3", ".rocprof_csv", head=_ROCPROF_COLUMN),
    Reader("rocprof", ".rocprof_v1", head=_ROCPROF_V1_COLUMN),
    Reader("Nsight Systems", ".nsys", table="CUPTI_ACTIVITY_KIND_|NVTX_|TARGET_INFO_"),
    Reader("rocpd", ".rocpd", table="rocpd_(kernel_dispatch|memory_copy|region)"),
    Reader("TVM", ".tvm", keys=("calls", "device_metrics", "configuration")),
]

_BY_SUFFIX = rb"(?!)"

#: A pattern that the content starts with, the file names' suffixes, and what to tell the user.
NOT_READ: list[tuple[bytes, tuple[str, ...], str]] = [
    (rb"Obj\x01", (), "a recording; give it as a file to `kerneltide replay`"),
    (
        rb"NVIDIA Tegra Profiler Report",
        (".nsys-rep", ".qdrep"),
        "a Nsight Systems report; export it first with `nsys export --type sqlite {path}`",
    ),
    (
        _BY_SUFFIX,
        (".qdstrm",),
        "a raw Nsight Systems capture; convert it with `nsys import {path}`, "
        "and export the report with `nsys export --type sqlite`",
    ),
    (
        _BY_SUFFIX,
        (".ncu-rep",),
        "a Nsight Compute report, which has counters and no timeline; "
        "profile with `nsys profile --export sqlite`",
    ),
    (
        _BY_SUFFIX,
        (".pftrace", ".perfetto-trace", ".otf2"),
        "a trace for a viewer; give the profiler's own file, such as the one that "
        "`rocprofv3 --output-format rocpd` writes",
    ),
    (
        rb'"?Name"?,"?Calls"?,"?TotalDurationNs',
        (),
        "rocprof's table of totals, which has no times; give the trace that lies beside it",
    ),
    (rb"PAR1", (), "Parquet; give the folder that `export` wrote to `kerneltide sql`"),
    (rb"(?s).{257}ustar", (), "a tar archive; unpack it first"),
    (rb"PK\x03\x04", (), "a zip file; unpack it first"),
    (rb"\x28\xb5\x2f\xfd", (), "compressed with zstd; unpack it first"),
    (rb"\xfd7zXZ\0", (), "compressed with xz; unpack it first"),
    (rb"BZh", (), "compressed with bzip2; unpack it first"),
]

#: The same for SQLite files, by the name of a table.
DATABASES_NOT_READ = [
    ("KERN", "the database of rocprof v1; give the .csv file that lies beside it"),
    ("rocpd_op", "an RPD profile; profile with `rocprofv3 --runtime-trace` instead"),
]
