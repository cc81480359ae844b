"""The page's static files, and the policy that keeps it from loading anything else."""

import base64
import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kerneltide.base.errors import KerneltideError

_STATIC = Path(__file__).with_name("static")
#: They share one scope, and only the last one runs anything as it loads.
_SCRIPTS = (
    "dom",
    "format",
    "data",
    "table",
    "charts",
    "parts",
    "flame-model",
    "flame",
    "evidence",
    "stacks",
    "alerts",
    "operator-graph",
    "what-if",
    "memory",
    "roofline",
    "report",
    "timeline-model",
    "timeline-paint",
    "timeline-pointer",
    "dependencies",
    "timeline",
    "fleet",
    "usage",
    "workload",
    "capture",
    "main",
)
_STYLES = ("theme", "layout", "parts", "timeline")


@cache
def script() -> bytes:
    return b"\n".join([b'(() => {\n"use strict";', joined("js", *_SCRIPTS), b"})();\n"])


@cache
def style() -> bytes:
    return joined("css", *_STYLES)


def joined(extension: str, *names: str) -> bytes:
    return b"\n".join((_STATIC / f"{name}.{extension}").read_bytes() for name in names)


def chart_library() -> bytes:
    """plotly.js, as its makers ship it in their Python package, which is slow to import."""
    spec = find_spec("plotly")
    path = Path(spec.origin).parent / "package_data/plotly.min.js" if spec and spec.origin else None
    if path is None or not path.is_file():
        raise KerneltideError("the page's charts need the plotly package: pip install plotly")
    # A browser turns these into newlines in an inline script, which would spoil its hash.
    return path.read_bytes().replace(b"\r\n", b"\n")


def document(head: str, tail: str) -> bytes:
    before, middle, after = (_STATIC / "index.html").read_text("utf-8").split("<!-- slot -->")
    return "".join((before, head, _style_stoppers(), middle, tail, after)).encode()


@cache
def _style_stoppers() -> str:
    """plotly.js adds styles for maps, which the policy forbids, unless their ids are taken."""
    ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', chart_library())
    return "".join(f'<template id="{found.decode()}"></template>' for found in ids)


def hash_source(content: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content).digest()).decode()}'"


def policy(scripts: str, styles: str, connections: str) -> str:
    """plotly.js adds empty style elements and fills them rule by rule, hence the empty hash."""
    return (
        f"default-src 'none'; script-src {scripts}; style-src {styles} {hash_source(b'')};"
        f" connect-src {connections}; img-src data:; base-uri 'none'; form-action 'none'"
    )
