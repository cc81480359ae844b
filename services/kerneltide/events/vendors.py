"""The vendor table: all that differs between CUDA, ROCm and XPU. Imports no NumPy."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import TypeVar

import msgspec

from kerneltide.base.errors import InputError

_Code = TypeVar("_Code", bound=IntEnum)


class Role(IntEnum):
    """What an API call does to the order of work. Any call may own GPU events."""

    OTHER = 0
    LAUNCH = 1
    GRAPH_LAUNCH = 2
    COPY = 3
    BLOCKING_COPY = 4
    STREAM_SYNC = 5
    DEVICE_SYNC = 6
    EVENT_SYNC = 7
    EVENT_RECORD = 8
    STREAM_WAIT = 9
    EVENT_QUERY = 10
    #: Waits for the device besides doing work of its own, as freeing memory does.
    IMPLICIT_SYNC = 11


class Work(IntEnum):
    COMPUTATION = 0
    COMM = 1
    MEMCPY = 2


class Vendor(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One row. Patterns are regular expressions, searched for in a name."""

    name: str
    #: PyTorch device types, with the collective backend and profiler activities they imply.
    device_types: tuple[str, ...] = ()
    backend: str = "gloo"
    activities: tuple[str, ...] = ("CPU",)
    #: Trace categories, in lower case, of runtime and driver calls.
    api_categories: tuple[str, ...] = ()
    #: From a `Role`'s name in lower case to a pattern. The first that matches wins.
    roles: dict[str, str] = {}
    copy_kernels: str = ""
    comm_kernels: str = ""
    #: Kernels that only compute, although `comm_kernels` of this or a later row matches them.
    compute_kernels: str = ""


#: Copies to or from memory that is not pinned. Even an asynchronous call may wait for one.
PAGEABLE_COPY = re.compile("Pageable")

#: PyTorch annotates a collective with its backend, as in "nccl:all_reduce".
BACKEND_ANNOTATION = re.compile(r"(?P<backend>[nrx]ccl|gloo|mpi|ucc):(?P<name>\w+)")
#: The annotations of the backends that run on the host, with no kernel to stand for them.
HOST_BACKENDS = ("gloo:", "mpi:", "ucc:")
#: A longer name stands before any name that it contains.
_COLLECTIVES = (
    *("reducescatter", "allreduce", "allgather", "alltoall", "sendrecv", "broadcast", "barrier"),
    *("reduce", "gather", "scatter", "send", "recv"),
)


def collective_kind(name: str) -> str:
    """The collective that a kernel, annotation or operator is named after, or ""."""
    # vLLM's own all-reduce kernels are called cross_device_reduce.
    letters = name.lower().replace("_", "").replace("crossdevice", "all")
    return next((kind for kind in _COLLECTIVES if kind in letters), "")


def _cuda_like_roles(prefix: str) -> dict[str, str]:
    endings = {
        "graph_launch": "GraphLaunch",
        "launch": r"\w*Launch\w*Kernel",
        "copy": r"(Memcpy\w*Async|Memset)",
        "blocking_copy": "Memcpy",
        "stream_sync": "StreamSynchronize",
        "device_sync": "(Device|Ctx|Thread)Synchronize",
        "event_sync": "EventSynchronize",
        "event_record": "EventRecord",
        "stream_wait": "StreamWaitEvent",
        "event_query": "(Event|Stream)Query",
        "implicit_sync": r"(Mem|Host)?Free(Host|Array)?(_v\d+)?$",
    }
    return {role: f"^{prefix}{ending}" for role, ending in endings.items()}


BUILT_IN = (
    Vendor(
        name="cuda",
        device_types=("cuda",),
        backend="nccl",
        activities=("CPU", "CUDA"),
        api_categories=("cuda_runtime", "cuda_driver", "runtime"),
        roles=_cuda_like_roles("cu(da)?"),
        comm_kernels="(?i:nccl|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter"
        # DeepEP exchanges tokens between experts. Its namespaces may be mangled.
        r"|all_?to_?all)|(deep_ep|dpsk(::|2)ep)(::|\d+)(\w+::)*(intranode|internode)",
        # Inductor names a fused kernel after all of its source nodes, collectives included.
        compute_kernels="^triton_((poi|red|per|tem|for)_|[a-z]+_fused)",
    ),
    # PyTorch on ROCm uses the device type, backend name and categories of the row above.
    Vendor(
        name="rocm",
        api_categories=("hip_runtime",),
        roles=_cuda_like_roles("hip"),
        copy_kernels="^(MEMORY_COPY_|__amd_rocclr_copyBuffer)",
        # MoRI's exchanges between experts, but not a kernel that only takes their arguments.
        comm_kernels="(?i:rccl)|(?<![A-Za-z])Ep(Dispatch(?!Combine(Args|Config))|Combine)",
    ),
    Vendor(
        name="xpu",
        device_types=("xpu",),
        backend="xccl",
        activities=("CPU", "XPU"),
        api_categories=("xpu_runtime", "xpu_driver"),
        roles={
            "graph_launch": "^ur(Enqueue)?CommandBuffer(Enqueue)?Exp",
            "launch": "^(ur|pi)EnqueueKernelLaunch|^zeCommandListAppendLaunch",
            "copy": "^(ur|pi(ext)?)(USM)?Enqueue(USM|Mem)|^zeCommandListAppendMemory",
            "stream_sync": "^(ur|pi)QueueFinish|^zeCommand(Queue|ListHost)Synchronize",
            "event_sync": "^(ur|pi)Events?Wait|^zeEventHostSynchronize",
            "event_query": "^ze(Event|Fence)QueryStatus",
            "stream_wait": "^(ur|pi)EnqueueEventsWait|^zeCommandListAppendWaitOnEvents",
        },
    ),
    Vendor(name="host", device_types=("cpu", "mps")),
)


_COMPUTE_THEN_COMM = (("compute_kernels", Work.COMPUTATION), ("comm_kernels", Work.COMM))


class VendorTable:
    """The built-in rows, behind the user's own."""

    def __init__(self, extra: Iterable[Vendor] = ()) -> None:
        self.rows = (*extra, *BUILT_IN)
        self.api_categories = frozenset(c.lower() for v in self.rows for c in v.api_categories)
        self._roles = [
            (_compiled(v, pattern), _role_named(v, role))
            for v in self.rows
            for role, pattern in v.roles.items()
        ]
        rules = [
            *((v, rule) for v in self.rows for rule in _COMPUTE_THEN_COMM),
            *((v, ("copy_kernels", Work.MEMCPY)) for v in self.rows),
        ]
        self._kernels = [
            (_compiled(v, pattern), work)
            for v, (field, work) in rules
            if (pattern := getattr(v, field))
        ]

    def role(self, api_name: str) -> Role:
        return _first_match(self._roles, api_name, Role.OTHER)

    def work(self, kernel_name: str) -> Work:
        return _first_match(self._kernels, kernel_name, Work.COMPUTATION)

    def for_device(self, device: str) -> Vendor:
        """Look up a device string such as "cuda:1" by its type."""
        device_type = device.partition(":")[0].strip().lower()
        for vendor in self.rows:
            if device_type in vendor.device_types:
                return vendor
        known = ", ".join(sorted({t for v in self.rows for t in v.device_types}))
        raise InputError(f"unknown device {device!r}: use one of {known}, or add a vendor row")


def _first_match(rules: list[tuple[re.Pattern[str], _Code]], name: str, otherwise: _Code) -> _Code:
    for pattern, code in rules:
        if pattern.search(name):
            return code
    return otherwise


def _compiled(vendor: Vendor, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"vendor {vendor.name}: bad pattern {pattern!r}: {error}") from None


def _role_named(vendor: Vendor, name: str) -> Role:
    if name.upper() not in Role.__members__:
        known = ", ".join(role.name.lower() for role in Role)
        raise InputError(f"vendor {vendor.name}: unknown role {name!r}; use one of {known}")
    return Role[name.upper()]
