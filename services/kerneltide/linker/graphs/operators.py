"""Names the operators of graph launches, from traces of the graphs being captured."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Capture
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.graphs.attribution import attribute
from kerneltide.linker.graphs.templates import (
    BEGIN_CAPTURE,
    Template,
    records_graph_capture,
    templates_of,
)
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.content import unpacked
from kerneltide.readers.files import discover, read_file
from kerneltide.readers.limits import Refused
from kerneltide.readers.reading import Tally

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


def templates_in(capture: Capture, config: LinkerConfig) -> list[Template]:
    return templates_of(link(capture, config)) if records_graph_capture(capture) else []


def read_templates(paths: Sequence[str], config: LinkerConfig) -> list[Template]:
    return [template for path in paths for template in _read(path, config)]


def mentions_graph_capture(file: Path) -> bool:
    """Search the file's bytes, which takes a fraction of the time to read it as a trace."""
    word, tail = BEGIN_CAPTURE.encode(), b""
    if file.is_file():
        with suppress(OSError, Refused), file.open("rb") as stream:
            for chunk in unpacked(stream, Tally()):
                if word in (tail := tail[-len(word) :] + chunk):
                    return True
    return False


def _read(path: str, config: LinkerConfig) -> list[Template]:
    templates: list[Template] = []
    for file in discover([path]):
        try:
            captures = read_file(file, vendors=VendorTable(config.vendors)).captures
        except InputError as error:
            if not is_bystander(file, error, [path]):
                raise
        else:
            templates += [t for capture in captures for t in templates_in(capture, config)]
    if not templates:
        raise InputError(f"{path}: no CUDA or HIP graph was captured in it")
    return templates
