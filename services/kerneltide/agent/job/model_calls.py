"""Tells from a tap's events that a thread is running a model, where timed captures start."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, CodeType, FrameType, MethodDescriptorType

from kerneltide.agent.job import safe_point

#: Built-ins that do a model's main work, for servers that call no module.
_PRODUCTS = frozenset(
    {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "conv1d", "conv2d", "conv3d"}
    | {"scaled_dot_product_attention", "replay"}
)
#: These also turn up outside a forward pass, as in a loss.
_LESSER = frozenset({"relu", "gelu", "silu", "tanh", "sigmoid", "softmax", "layer_norm"})
_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType)


class ModelCalls:
    def __init__(self) -> None:
        self._module_call = sys.modules["torch"].nn.Module.__call__.__code__

    def is_one(self, callee: object, compiled: bool) -> bool:
        """Whether this calls a module, compiled code, a CUDA graph or a model's operator."""
        if type(callee) is CodeType:
            return compiled or callee is self._module_call
        name = callee.__name__ if type(callee) in _BUILT_IN else ""  # type: ignore[attr-defined]
        return name in _PRODUCTS or name in _LESSER

    def begins_a_pass(self, frame: FrameType, callee: object) -> bool:
        """Whether such a call is likely to be the first of a forward pass."""
        if callee is self._module_call:
            # One without parameters is a loss or a transform.
            if next(frame.f_locals["self"].parameters(), None) is None:
                return False
        elif getattr(callee, "__name__", "") in _LESSER:
            return False
        return all(one.f_code is not self._module_call for one in safe_point.frames(frame.f_back))
