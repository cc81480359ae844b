"""Decides whether rows in a writer's schema can be read as ours.

A writer may have more fields or fewer. Those that we share must have the same type.
"""

import json
from typing import Any

import fastavro
from fastavro.schema import to_parsing_canonical_form

_MAX_DEPTH = 24
_MAX_NODES = 5_000


def readable_schema(text: bytes, ours: dict[str, Any]) -> Any:
    """Parse a container's schema, or raise `ValueError` with the reason why it will not do."""
    try:
        # The canonical form drops logical types, which would change the values' Python types.
        theirs = json.loads(to_parsing_canonical_form(json.loads(text)))
        parsed = fastavro.parse_schema(theirs)
    except Exception:  # fastavro raises nearly every kind for a malformed schema.
        raise ValueError("its schema is damaged") from None
    our_types = _Outline(json.loads(to_parsing_canonical_form(ours))).types
    for path, kind in _Outline(theirs).types.items():
        if our_types.get(path, kind) != kind:
            name = path.lstrip(".") or "a row"
            raise ValueError(f"in its schema {name} is a {kind}, not a {our_types[path]}")
    return parsed


class _Outline:
    """The type at each path of a schema. Refuses one whose rows could take for ever to read."""

    def __init__(self, schema: Any) -> None:
        self.types: dict[str, str] = {}
        self._named: dict[str, Any] = {}
        self._nodes = 0
        self._walk(schema, "", 0)

    def _walk(self, schema: Any, path: str, depth: int) -> bool:
        """Return whether a value of `schema` takes at least one byte."""
        self._nodes += 1
        if depth > _MAX_DEPTH or self._nodes > _MAX_NODES:
            raise ValueError("its schema is recursive or too large")
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        if isinstance(schema, list):
            self._set(path, "union")
            for branch in schema:
                if branch != "null":
                    self._walk(branch, f"{path}?", depth + 1)
            return True
        kind = schema["type"]
        self._set(path, kind)
        if "name" in schema:
            self._named[schema["name"]] = schema
        if kind in ("record", "error"):
            fields = schema["fields"]
            return sum(self._walk(f["type"], f"{path}.{f['name']}", depth + 1) for f in fields) > 0
        if kind in ("array", "map"):
            item = schema["items" if kind == "array" else "values"]
            if not self._walk(item, f"{path}[]", depth + 1):
                raise ValueError("its schema has a list of nothing")
        return bool(kind != "null" and schema.get("size") != 0)

    def _set(self, path: str, kind: str) -> None:
        self.types[path] = kind if self.types.get(path, kind) == kind else "mix of types"
