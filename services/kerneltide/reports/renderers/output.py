"""Writes a document in the format that the file's extension names."""

from collections.abc import Callable
from pathlib import Path

from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import InputError
from kerneltide.base.outputs import refuse_missing_folder
from kerneltide.reports.document import Document
from kerneltide.reports.renderers.text_formats import to_csv, to_json, to_markdown
from kerneltide.reports.renderers.web import to_html


def _to_xlsx(document: Document) -> bytes:
    from kerneltide.reports.renderers.xlsx import to_xlsx

    return to_xlsx(document)


_FORMATS: dict[str, Callable[[Document], bytes]] = {
    ".xlsx": _to_xlsx,
    ".csv": to_csv,
    ".json": to_json,
    ".md": to_markdown,
    ".markdown": to_markdown,
    ".html": to_html,
    ".htm": to_html,
}


def check_output(path: Path) -> None:
    """Refuse what cannot be written before the input is read, which may take minutes."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: the extension sets the format: .xlsx, .csv, .json, .md or .html")
    refuse_missing_folder(path)


def write_document(document: Document, path: Path) -> None:
    content = _FORMATS[path.suffix.lower()](document)
    with atomic_output(path) as file:
        file.write(content)
