"""Names the operators of graph launches, from traces of the graphs being captured."""

from collections.abc import Iterable, Iterator, Sequence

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


def with_operators(
    windows: Iterable[Window], templates: Sequence[Template], path: str, notices: list[Notice]
) -> Iterator[Window]:
    """Hold a capture's windows back until its last, since a launch is matched whole."""
    waiting: dict[str, list[Window]] = {}
    for window in windows:
        waiting.setdefault(window.capture.id, []).append(window)
        if window.last:
            named, counts = attribute(waiting.pop(window.capture.id), templates)
            notices += [notice(path, code, counts[n]) for n, code in _CODES.items() if counts[n]]
            yield from named


def read_templates(options: Options) -> list[Template]:
    return [template for path in options.graph_captures for template in _read(path, options)]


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
