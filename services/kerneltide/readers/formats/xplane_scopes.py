"""Makes an operator and a stack of what an XPlane kernel says about its origin."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.groups import lookup
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture
from kerneltide.events.details import Details, Frames
from kerneltide.events.stacks import FrameKind, Stacks
from kerneltide.readers import limits

#: A scope may hold slashes inside brackets, as "transpose(jvp(encoder/layer_0))" does.
_SCOPE = re.compile(r"(?:\([^()]*+\)|\[[^\[\]]*+\]|[^/])++")
#: The program of the scope "jit(step)" is called "jit_step".
_JITTED = re.compile(r"^jit_(.*)")
_MAX_SCOPES = 64


class Operator(NamedTuple):
    name: str
    #: From the outermost.
    scopes: tuple[str, ...]


def operator_of(stats: tuple[str, str, str, str]) -> Operator:
    """`stats` are hlo_module, hlo_op, name and tf_op.

    XLA's `name` reads "jit(step)/encoder/Dense_0/dot_general", and TensorFlow's `tf_op`
    "model/dense/MatMul:MatMul". Both end with the operation, which is no scope.
    """
    module, hlo_op, name, tf_op = stats
    path, _, kind = tf_op.rpartition(":")
    # A fusion lists the names of all its parts.
    path = (name or path)[: limits.MAX_NAME_BYTES // 16].partition(";")[0]
    scopes = _SCOPE.findall(path)[:-1] or [_JITTED.sub(r"jit(\1)", module)] * bool(module)
    shown = tuple(scope[: limits.MAX_FRAME_TEXT] for scope in scopes[:_MAX_SCOPES])
    return Operator(hlo_op or kind, shown)


class Scopes:
    """Numbers the stacks as they come. Scopes count as modules, as Flax and Keras use them."""

    def __init__(self) -> None:
        nodes: dict[tuple[int, str, FrameKind], int] = {}

        def node_of(operator: Operator) -> int:
            node = -1
            if operator.name:
                for scope in operator.scopes:
                    node = nodes.setdefault((node, scope, FrameKind.MODULE), len(nodes))
                own = operator.name[: limits.MAX_FRAME_TEXT]
                node = nodes.setdefault((node, own, FrameKind.OPERATOR), len(nodes))
            return node

        self._nodes, self._of_operator = nodes, Memo(node_of)

    def column(self, operators: Iterable[Operator]) -> Array:
        return self._of_operator.column(operators)

    def attached(self, capture: Capture) -> Capture:
        """Add the stacks to the capture's frames, and point its GPU events at them."""
        if not self._nodes:
            return capture
        parent, frames, kind = zip(*self._nodes, strict=True)
        stacks, rows = Stacks.interned(
            frames, np.array(parent), np.arange(len(frames)), np.array(kind, np.uint8)
        )
        details = capture.details or Details()
        first = len(details.frames)
        ids = lookup(rows.astype(np.int32) + first, capture.gpu.op_frames, -1)
        all_frames = Frames.concat([details.frames, Frames.numbered(stacks, first)])
        return msgspec.structs.replace(
            capture,
            gpu=capture.gpu.replace(op_frames=ids),
            details=msgspec.structs.replace(details, frames=all_frames),
        )
