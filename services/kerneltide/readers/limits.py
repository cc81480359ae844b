"""What a trace file may hold. Each limit is far above what profilers write."""

from kerneltide.base.errors import InputError

KIB, MIB, GIB = 2**10, 2**20, 2**30

#: Of a file, both as stored and uncompressed.
MAX_FILE_BYTES = 64 * GIB
#: Real traces compress 10 to 40 times. Small files are exempt, whatever their ratio.
MAX_COMPRESSION_RATIO = 500
RATIO_EXEMPT_BYTES = 128 * MIB
MAX_NESTING = 200
#: Of one event, one header field or one CSV row.
MAX_EVENT_BYTES = 32 * MIB
MAX_EVENTS = 100_000_000
#: Of Python calls, and of memory events. Later ones are left out.
MAX_DETAILS = 50_000_000
#: Between the starts of two host events, where no batch can be cut. Earlier ones are left out.
MAX_MEMORY_EVENTS_IN_A_ROW = 16_384
MAX_FRAME_TEXT = 256
#: A petabyte, so that the sizes of thousands of events add up inside an int64.
MAX_MEMORY_BYTES = 2**50
#: Longer names are shortened, not refused.
MAX_NAME_BYTES = 64 * KIB
#: A longer duration is taken for the wrapped difference of two bad clock readings.
MAX_DURATION_NS = 30 * 86_400 * 10**9
#: Leaves room in an int64 for the difference of any two times.
MAX_TIME_NS = 2**62 - MAX_DURATION_NS
#: An operator with more inputs, or a longer list of them, has no arguments. With these limits
#: the arguments that leave are shorter than a name may be.
MAX_INPUTS = 128
MAX_DIMENSIONS = 10
MAX_ARGUMENT_BYTES = 256 * KIB
MAX_HEADER_TEXT = 256
MAX_LABELS = 32
MAX_DEVICES = 1024
MAX_PROCESSES = 4096
MAX_TVM_CALLS = 5_000_000
#: Of one device or host in an XPlane file. No protobuf message can be larger.
MAX_PLANE_BYTES = 2 * GIB


class Refused(InputError):
    """A cause without a file name; `read_file` puts the name in front."""


def header_text(value: object) -> str:
    return value[:MAX_HEADER_TEXT] if isinstance(value, str) else ""


def too_deep() -> Refused:
    return Refused(f"JSON is nested deeper than the limit of {MAX_NESTING} levels")


def event_too_large() -> Refused:
    return Refused(f"one event or field is larger than the limit of {MAX_EVENT_BYTES // MIB} MiB")


def check_file_bytes(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise Refused(f"larger than the limit of {MAX_FILE_BYTES // GIB} GiB; profile fewer steps")


def check_inflation(stored_bytes: int, inflated_bytes: int) -> None:
    check_file_bytes(inflated_bytes)
    if inflated_bytes > max(RATIO_EXEMPT_BYTES, stored_bytes * MAX_COMPRESSION_RATIO):
        raise Refused(
            f"its decompression ratio is over the limit of {MAX_COMPRESSION_RATIO} to 1; "
            "if it is a trace, gunzip it first"
        )


def check_repair_work(searched_bytes: int, read_bytes: int) -> None:
    """Keep repair linear: searches for the ends of broken strings may not pile up."""
    if searched_bytes > 4 * read_bytes + MIB:
        raise Refused("the file is too damaged to repair")


def check_events(count: int) -> None:
    if count > MAX_EVENTS:
        raise Refused(f"more than the limit of {MAX_EVENTS:,} events; profile fewer steps")


def check_processes(count: int) -> None:
    if count > MAX_PROCESSES:
        raise Refused(f"more than the limit of {MAX_PROCESSES} processes in one file")


def check_plane_bytes(size_bytes: int) -> None:
    if size_bytes >= MAX_PLANE_BYTES:
        raise Refused(f"a plane is larger than the limit of {MAX_PLANE_BYTES // GIB} GiB")
