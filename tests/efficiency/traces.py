"""Made-up calls, spelled as PyTorch's profiler spells them."""

from typing import NamedTuple

from tests.support.trace_text import event, kernel, trace

H100 = "NVIDIA H100 80GB HBM3"


class Input(NamedTuple):
    dims: list
    type: str
    text: str = ""
    strides: tuple = ()


def tensors_of(type):
    return lambda *dims, strides=(): Input(list(dims), type, "", strides)


BF16, FP32, FP8 = map(tensors_of, ("c10::BFloat16", "float", "c10::Float8_e4m3fn"))
INT32, INT64, BOOL, FP64 = map(tensors_of, ("int", "long int", "bool", "double"))


def listed(*shapes):
    return Input([list(shape) for shape in shapes], "TensorList")


def _input(given):
    if isinstance(given, Input):
        return given
    if given is None:
        return Input([], "")
    return Input([], "ScalarList" if isinstance(given, list) else "Scalar", str(given))


def call(op, *given, kernels=(("k", 100),), inner=()):
    """`kernels` are names and microseconds. `inner` calls are made before they are launched."""
    return op, list(map(_input, given)), kernels, inner


def _events(calls, made, clock):
    for op, inputs, kernels, inner in calls:
        dims, types, texts, strides = map(list, zip(*inputs, strict=True))
        start = clock["host"] = clock["host"] + 1
        _events(inner, made, clock)
        for name, dur in kernels:
            at = clock["host"] = clock["host"] + 2
            made.append(event("cuda_runtime", "cudaLaunchKernel", at, correlation=len(made) + 1))
            begin = max(clock["gpu"], at + 2)
            made.append(kernel(name, begin, dur, correlation=len(made)))
            made[-1]["cat"] = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
            clock["gpu"] = begin + dur
        clock["host"] += 2
        args = {"Input Dims": dims, "Input type": types, "Input Strides": strides}
        args["Concrete Inputs"] = texts
        made.append(event("cpu_op", op, start, clock["host"] - start, **args))
    return made


def traced(folder, calls, gpu=H100):
    header = {"deviceProperties": [{"id": 0, "name": gpu}], "schemaVersion": 1}
    path = folder / "trace.json"
    path.write_bytes(trace(_events(calls, [], {"host": 1e9, "gpu": 1e9}), before=header))
    return path
