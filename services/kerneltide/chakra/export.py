"""Writes captures as Chakra graphs, under the names that ASTRA-sim looks for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.base.outputs import output_file, refuse_overwrite
from kerneltide.chakra.convert import Conversion, convert
from kerneltide.chakra.et_file import write_et
from kerneltide.chakra.link import trace_of_window
from kerneltide.events.window import Window

_SUFFIXES = (".et", ".et.gz")


def export_chakra(
    windows: Sequence[Window], output: Path, inputs: Sequence[Path] = ()
) -> Iterator[tuple[Path, Conversion]]:
    """Write a file for each window, and yield it once it is written."""
    paths = et_paths([window.capture.source.rank for window in windows], output)
    for path in paths:
        refuse_overwrite(path, inputs)
    if paths[0].parent == output:
        try:
            output.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"{output}: cannot make this folder: {error.strerror}") from None
    for window, path in zip(windows, paths, strict=True):
        conversion = convert(trace_of_window(window))
        with output_file(path) as out:
            write_et(out, conversion.metadata, conversion.nodes)
        yield path, conversion


def et_paths(ranks: Sequence[int], output: Path) -> list[Path]:
    """Several captures become PREFIX.RANK.et, or PREFIX-N.RANK.et for each rank's Nth."""
    suffix = "" if output.is_dir() else next(filter(output.name.endswith, _SUFFIXES), "")
    names_a_file = suffix or (output.exists() and not output.is_dir())
    if len(ranks) == 1 and names_a_file:
        return [output]
    prefix = (
        output.with_name(output.name.removesuffix(suffix) or "chakra")
        if suffix
        else output / "chakra"
    )
    known = [max(rank, 0) for rank in ranks]
    repeated = len(set(known)) < len(known)
    seen: Counter[int] = Counter()
    paths = []
    for rank in known:
        seen[rank] += 1
        number = f"-{seen[rank]}" if repeated else ""
        paths.append(prefix.with_name(f"{prefix.name}{number}.{rank}{suffix or '.et'}"))
    return paths
