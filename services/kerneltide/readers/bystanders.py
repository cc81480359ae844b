"""Tells a folder's other files, such as logs and settings, from traces that have gone wrong."""

import re
from collections.abc import Iterable
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.readers.reading import NotATrace

_NAMED_LIKE_A_TRACE = re.compile(r"(?i)(rank[-_]?\d|trace).*\.json(\.gz)?$|\.nsys-rep$")


def is_bystander(path: Path, error: InputError, given: Iterable[Path | str]) -> bool:
    """Tell whether a file that could not be read may be passed over with a notice."""
    if not isinstance(error, NotATrace) or path in map(Path, given):
        return False
    return not _NAMED_LIKE_A_TRACE.search(path.name)
