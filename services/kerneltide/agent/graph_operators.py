"""Names the operators of graph launches before a capture is published.

The names travel with the GPU events. So the services hold nothing that a restart could lose, and a
replay sees what they saw.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Capture
from kerneltide.events.details import joined
from kerneltide.events.losses import Notice, notice
from kerneltide.events.raw import CpuKind, GpuEvents
from kerneltide.events.vendors import Role
from kerneltide.events.window import LinkedEvents, Window
from kerneltide.linker.attribution import code_by_name
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.graphs import operators
from kerneltide.linker.graphs.templates import Template
from kerneltide.linker.join import OF_OPERATOR

#: The latest graphs to remember, which bounds a long-running watcher. A judgement: a server
#: captures a graph for each batch size and layer, and each launch is tried against all of them.
MAX_TEMPLATES = 16_384


class GraphOperators:
    """Uses the traces at `paths`; or without any, the traces of graph capture that it meets."""

    def __init__(self, config: LinkerConfig | None = None, paths: Sequence[str] = ()) -> None:
        self._config = config or LinkerConfig()
        self._templates = operators.read_templates(paths, self._config)
        self._given = self._searched = bool(paths)
        self._suggested = False

    def named(
        self, capture: Capture, path: Path, others: Callable[[], Iterable[Path]] = tuple
    ) -> tuple[Capture, list[Notice]]:
        """At the first graph launch, `others` are searched once for traces of graph capture."""
        if not self._given:
            self._learn(operators.templates_in(capture, self._config))
        cpu = capture.cpu
        roles = code_by_name(cpu, cpu.kind == int(CpuKind.API), self._config.names.role)
        if not (roles == int(Role.GRAPH_LAUNCH)).any():
            return capture, []
        if not self._searched:
            self._searched = True
            for file in filter(operators.mentions_graph_capture, others()):
                # A file that cannot be read is reported when its own turn comes.
                with suppress(InputError):
                    self._learn(operators.read_templates([str(file)], self._config))
        if not self._templates:
            is_first, self._suggested = not self._suggested, True
            return capture, [notice(str(path), "graph_without_operators")] * is_first
        notices: list[Notice] = []
        windows = link(capture, self._config)
        named = operators.with_operators(windows, self._templates, str(path), notices)
        return _with_origins(capture, list(named)), notices

    def _learn(self, found: list[Template]) -> None:
        if found:
            self._templates = list(dict.fromkeys([*self._templates, *found]))[-MAX_TEMPLATES:]


def _with_origins(capture: Capture, named: list[Window]) -> Capture:
    """The capture keeps its id. One past the linker's limit on events stays as it is."""
    linked = LinkedEvents.concat([window.gpu for window in named])
    if len(linked) != len(capture.gpu) or named[-1].lost_cpu:
        return capture
    columns = {name: getattr(linked, name) for name in GpuEvents.columns()}
    for name in OF_OPERATOR:
        columns[name] = columns[name] * (linked.graph_position >= 0)
    gpu = GpuEvents.made(linked.strings, columns).compact()
    return Capture(capture.info, capture.cpu, gpu, joined([window.details for window in named]))
