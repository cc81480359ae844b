"""Names the operators of graph launches, from traces of the graphs being captured."""

from collections.abc import Sequence

from kerneltide.analysis.result import Options
from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.graphs.attribution import (
    Template,
    attribute,
    records_graph_capture,
    templates_of,
)
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.files import discover, read_file

_CODES = {
    "by_name": "graph_attributed",
    "by_position": "graph_by_position",
    "no_template": "graph_not_attributed",
}


class GraphOperators:
    """Holds a capture's windows back until its last, since a launch is matched whole."""

    def __init__(self, options: Options) -> None:
        self._templates = [t for path in options.graph_captures for t in _read(path, options)]
        self._waiting: dict[str, list[Window]] = {}

    def add(self, window: Window, path: str) -> tuple[Sequence[Window], list[Notice]]:
        self._waiting.setdefault(window.capture.id, []).append(window)
        if not window.last:
            return (), []
        windows, counts = attribute(self._waiting.pop(window.capture.id), self._templates)
        return windows, [notice(path, code, counts[n]) for n, code in _CODES.items() if counts[n]]


def _read(path: str, options: Options) -> list[Template]:
    templates: list[Template] = []
    for file in discover([path]):
        try:
            captures = read_file(file, vendors=VendorTable(options.linker.vendors)).captures
        except InputError as error:
            if not is_bystander(file, error, [path]):
                raise
            continue
        for capture in filter(records_graph_capture, captures):
            templates += templates_of(link(capture, options.linker))
    if not templates:
        raise InputError(f"{path}: no CUDA or HIP graph was captured in it")
    return templates
