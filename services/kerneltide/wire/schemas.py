"""The schema files: one for each version of each message, as `Name.vN.avsc`.

After changing a message's type, run this module to add the file for its next version.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from kerneltide.wire.errors import WireError
from kerneltide.wire.messages import message_types
from kerneltide.wire.records import shape_of

MARKER = b"\xc3\x01"


def folder() -> Path:
    """A wheel carries the files inside the package; a checkout has them at its top."""
    here = Path(__file__).resolve()
    packaged = here.parent / "avsc"
    return packaged if packaged.is_dir() else here.parents[3] / "schemas"


def header_of(schema: Any) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


@cache
def _stored() -> dict[bytes, tuple[str, Any]]:
    found = (json.loads(path.read_text()) for path in sorted(folder().glob("*.avsc")))
    return {header_of(schema): (schema["name"], fastavro.parse_schema(schema)) for schema in found}


def stored(header: bytes) -> tuple[str, Any]:
    """Return the name and parsed schema of the file that a message's header points to."""
    if not header.startswith(MARKER):
        raise WireError("not an Avro single-object message")
    if header not in _stored():
        raise WireError(
            f"unknown schema {header[2:].hex()}; a newer kerneltide may have written it"
        )
    return _stored()[header]


def without_a_file() -> list[dict[str, Any]]:
    current = (shape_of(kind).schema for kind in message_types())
    return [schema for schema in current if header_of(schema) not in _stored()]


def _add_missing_files() -> None:
    for schema in without_a_file():
        version = len(list(folder().glob(f"{schema['name']}.v*.avsc"))) + 1
        path = folder() / f"{schema['name']}.v{version}.avsc"
        path.write_text(json.dumps(schema, indent=2) + "\n")
        print(path)


if __name__ == "__main__":
    _add_missing_files()
