"""Output files that are compressed if their name says so, and never replace an input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal import igzip

from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import InputError


def refuse_missing_folder(output: Path) -> None:
    """For use before the input is read, which may take minutes."""
    if not output.parent.is_dir():
        raise InputError(f"{output}: cannot write here: there is no folder {output.parent}")


def refuse_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output}: is also an input; name another file to write")


@contextmanager
def output_file(path: Path) -> Iterator[IO[bytes]]:
    with atomic_output(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        # Without a name and a time in the header, equal content gives equal files.
        gzip_file: Any = igzip.IGzipFile
        with gzip_file("", "wb", fileobj=file, mtime=0) as packed:
            yield packed
