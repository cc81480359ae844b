"""Every use of a name that PyTorch keeps private.

`load` looks the names up once. Where one is absent, a stand-in lets steps be counted all the
same, and `missing` names it so that the agent takes no captures.
"""

from __future__ import annotations

import functools
import json
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

#: Each name's spellings, newest first.
_NAMES: dict[str, tuple[str, ...]] = {
    "graph_task_id": ("_C._current_graph_task_id",),
    "engine": ("autograd.Variable._execution_engine",),
    "profiler_enabled": ("autograd._profiler_enabled",),
    "prepare_profiler": ("autograd.profiler._prepare_profiler",),
    "enable_profiler": ("autograd.profiler._enable_profiler",),
    "disable_profiler": ("autograd.profiler._disable_profiler",),
}
_EVAL_FRAME = "_C._dynamo.eval_frame"
#: Needed only where there is a `torch.compile`.
_COMPILER_NAMES = {
    "set_eval_frame": (f"{_EVAL_FRAME}.set_eval_frame",),
    "skip_code": (f"{_EVAL_FRAME}.set_code_exec_strategy", f"{_EVAL_FRAME}.skip_code"),
    "is_tracing": ("compiler.is_dynamo_compiling", "_utils.is_compiling"),
}
#: A thread with a frame from one of these is compiling, exporting or tracing a model.
COMPILER_MODULES = (
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch.export._trace",
    "torch.fx._symbolic_trace",
    "torch.jit._trace",
)
#: Or is building kernels, or waiting for them to be built. These are the starts of names.
BUILDING_MODULES = (
    *COMPILER_MODULES,
    "torch._inductor.async_compile",
    "torch.utils.cpp_extension",
    "triton.compiler",
    "triton.runtime.autotuner",
)
#: A thread with a frame from one of these may have begun a collective and not yet waited for it.
COLLECTIVE_MODULES = (
    "torch.distributed.distributed_c10d",
    "torch.distributed._functional_collectives",
)


def missing() -> list[str]:
    """Return what captures need and this PyTorch lacks."""
    names = [f"torch.{paths[0]}" for paths in _wanted().values() if _find(*paths) is None]
    has_kineto = _find("autograd.kineto_available")
    return names if has_kineto and has_kineto() else [*names, "Kineto"]


def version() -> tuple[int, ...]:
    import torch

    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))


def _wanted() -> dict[str, tuple[str, ...]]:
    return _NAMES if _find("compile") is None else _NAMES | _COMPILER_NAMES


def _find(*paths: str) -> Any:
    import torch

    for path in paths:
        found = functools.reduce(lambda at, name: getattr(at, name, None), path.split("."), torch)
        if found is not None:
            return found
    return None


class Private:
    def __init__(self) -> None:
        found = {name: _find(*paths) for name, paths in _wanted().items()}
        self._found = found
        #: -1 outside a backward pass.
        self.graph_task_id: Callable[[], int] = found["graph_task_id"] or (-1).__int__
        #: True only in the compiler's reading of a function, and never when the function runs.
        self.is_tracing: Callable[[], bool] = found.get("is_tracing") or bool
        #: Sets what compiles this thread's Python frames, or None, and returns what did before.
        self.swap_compiler: Callable[[Any], Any] = found.get("set_eval_frame") or {}.get
        self.hide(self.untraced)

    # The compiler

    def hide(self, *functions: Callable[..., Any]) -> None:
        """Keep the compiler off functions that compiled code may call, not off their callees."""
        skip = self._found.get("skip_code")
        if not skip:
            return
        arguments = []
        if strategy := _find(f"{_EVAL_FRAME}._FrameExecStrategy"):
            action = _find(f"{_EVAL_FRAME}._FrameAction")
            arguments = [strategy(action.SKIP, action.DEFAULT)]
        for function in functions:
            skip(function.__code__, *arguments)

    def untraced(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` with the compiler off. A hidden function makes its calls through this."""
        compiler = self.swap_compiler(None)
        try:
            return function(*args)
        finally:
            self.swap_compiler(compiler)

    def before_compiling(self, callback: Callable[..., None]) -> None:
        """Ask again before each capture: the compiler is imported late, and can be reset."""
        handler = getattr(sys.modules.get("torch._dynamo.callback"), "callback_handler", None)
        if handler and callback not in handler.start_callbacks:
            handler.register_start_callback(callback)

    # Backward passes

    def before_backward(self, callback: Callable[[Any], Any]) -> bool:
        """Have `callback(engine)` return the function that runs each backward pass.

        It is a property of the engine, so it has returned before the pass begins, and shows in
        no traceback or warning of the job's. Returns False if there is no such engine.
        """
        engine = self._found["engine"]
        if engine is not None:
            watched = type("Engine", (type(engine),), {"run_backward": property(callback)})
            _find("autograd.Variable")._execution_engine = watched()
        return engine is not None

    @property
    def run_backward(self) -> Any:
        return getattr(self._found["engine"], "run_backward", None)

    # The profiler

    def profiler_is_on(self) -> bool:
        return bool(
            _find("autograd.profiler._is_profiler_enabled") or self._found["profiler_enabled"]()
        )

    def wrap_profiler_calls(self, wrap: Callable[[Callable[..., Any], bool], Any]) -> None:
        """Replace the calls that all of PyTorch's profilers make by `wrap(call, starts)`."""
        for name in ("prepare_profiler", "enable_profiler", "disable_profiler"):
            if call := self._found[name]:
                setattr(_find("autograd.profiler"), f"_{name}", wrap(call, "disable" not in name))


@functools.cache
def load() -> Private:
    return Private()


def new_profile(device: str | None, *, stacks: bool = False) -> Any:
    import torch

    options: dict[str, object] = {"use_device": device} if device else {}
    if device == "cuda" and version() < (2, 4):
        options = {"use_cuda": True}
    options |= {"record_shapes": True, "with_stack": stacks}
    return torch.autograd.profiler.profile(use_kineto=True, **options)


def stop_profile(profile: Any) -> None:
    """Stop without waiting for the device, and without making a Python object of each event."""
    profile.use_device, profile.use_cuda = None, False
    profile._parse_kineto_results = lambda *_, **__: []
    profile.__exit__(None, None, None)


def stop_recording_operators() -> bool:
    """Leave out operators that begin from now on. Returns False if this PyTorch cannot."""
    if toggle := _find("autograd._toggle_collection_dynamic"):
        toggle(False, {_find("profiler.ProfilerActivity.CPU")})
    return bool(toggle)


def prepare_profile_again(profile: Any) -> None:
    profile._prepare_trace()


class OpenAnnotations:
    """Keeps track of the `record_function` blocks that this thread enters, until `close`.

    A block that is entered in one recording and left in a later one writes to freed memory.
    So we end them with the recording. The job's own exit then does nothing.
    """

    def __init__(self) -> None:
        self._kind = _find("autograd.profiler.record_function")
        self._thread = threading.get_ident()
        self._entered: list[weakref.ref[Any]] = []
        load().hide(self.__set__)
        # Entering a block sets this attribute. Unlike its methods, no compiler reads it.
        self._kind.record = self

    def __set__(self, block: Any, record: object) -> None:
        block.__dict__["record"] = record
        if record is not None and threading.get_ident() == self._thread:
            self._entered.append(weakref.ref(block))

    def close(self) -> None:
        del self._kind.record
        for reference in reversed(self._entered):
            if (block := reference()) is not None:
                self._kind.__exit__(block, None, None, None)


def default_store(distributed: Any) -> Any:
    return distributed.distributed_c10d._get_default_store()


def peak_bytes(runtime: Any, index: int) -> int:
    """The most that tensors have held on a device. Only PyTorch's own allocator is asked."""
    if getattr(runtime, "get_allocator_backend", lambda: "native")() != "native":
        return 0
    allocated = runtime.memory_stats_as_nested_dict(index).get("allocated_bytes")
    return int(allocated["all"]["peak"]) if allocated else 0


# The flight recorder. There is one for NCCL and one for gloo.

_RECORDERS = {"nccl": "_dump_nccl_trace_json", "gloo": "_dump_fr_trace_json"}


class Group(NamedTuple):
    name: str
    ranks: Iterable[int]
    #: How many collectives this rank has begun in it.
    begun: int


def process_groups(distributed: Any) -> list[Group]:
    """Those that this rank belongs to, oldest first."""
    world, found = distributed.distributed_c10d._world, []
    for group, name in list(world.pg_names.items()):
        try:
            begun = group._get_sequence_number_for_group()
        except RuntimeError:  # Its backend does not count.
            continue
        found.append(Group(str(name), world.pg_group_ranks.get(group, ()), begun))
    return found


def collective_counts() -> dict[tuple[str, int], tuple[int, int]]:
    """By recorder and row, the last collective that was entered, and that was completed.

    Without its records, a dump makes no call to a device and takes some 20 µs.
    """
    counts = {}
    for recorder, name in _RECORDERS.items():
        dump = _find(f"_C._distributed_c10d.{name}")
        for row, status in (
            json.loads(dump(False, False) if dump else "{}").get("pg_status", {}).items()
        ):
            entered, completed = (status[f"last_{n}_collective"] for n in ("enqueued", "completed"))
            counts[recorder, int(row)] = max(int(entered), 0), max(int(completed), 0)
    return counts


def last_collective_name(row: tuple[str, int]) -> str:
    """NCCL's records are left alone: reading them queries the device, which may be what hangs."""
    text = _gloo_records() if row[0] == "gloo" else b""
    at = text.rfind(b'"pg_id":%d,' % row[1])
    found = re.compile(rb'"profiling_name":"gloo:(\w+)').search(text, at) if at >= 0 else None
    return found[1].decode() if found else ""


def unfinished_gloo_collectives_ns() -> list[int]:
    """When each was begun. The counts cannot tell, since gloo finishes them in any order."""
    found = re.findall(rb'"retired":false,.*?"time_created_ns":(\d+)', _gloo_records())
    return [int(time_ns) for time_ns in found]


def _gloo_records() -> bytes:
    """Of the last 2,000 collectives. This holds the GIL for up to 40 ms."""
    return bytes(_find(f"_C._distributed_c10d.{_RECORDERS['gloo']}")(True, False))
