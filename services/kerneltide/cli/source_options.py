"""The argument and options with which every command that reads captures is told which."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from kerneltide.base.errors import InputError
from kerneltide.base.times import parse_time_ns
from kerneltide.cli.connection import with_connection
from kerneltide.cli.option_groups import option_group
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.selection import Selection

if TYPE_CHECKING:
    from kerneltide.analysis.sources import Input

KINDS = "A trace, a recording or a folder; FROM..TO or LABEL=VALUE of the log, or of PATH@."
SourcesArgument = Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]...", help=KINDS)]

_RANGE = re.compile(r"(?:(?P<path>.+)@)?(?P<since>[^/@]*?)\.\.(?P<until>[^/@]*)")
_LABEL = r"[A-Za-z_][\w.\-]*=[^,/]+"
_LABELS = re.compile(rf"(?:(?P<path>.+)@)??(?P<labels>{_LABEL}(?:,{_LABEL})*)")
_TIME = "such as 2h (ago), 14:30 or 2026-03-01T14:30Z; local unless it has a zone"


class Sources(msgspec.Struct, frozen=True):
    selection: Selection
    location: LogLocation

    def inputs(self, texts: Sequence[str] | None, *, log_by_default: bool = False) -> "list[Input]":
        """With no text, the log is read if some option chooses a log or a part of it."""
        from kerneltide.analysis.sources import Input

        chosen = self.location.kafka or self.location.data or self.selection != Selection()
        if not (texts or chosen or log_by_default):
            raise InputError("give the PATH of traces or a recording, or --since TIME for the log")
        parsed = map(self._parsed, texts) if texts else [(self.location, self.selection)]
        return [Input(where, selection) for where, selection in parsed]

    def _parsed(self, text: str) -> tuple[Path | LogLocation, Selection]:
        if not text:
            raise InputError(f"a source is empty. {KINDS}")
        if os.path.lexists(text) or not (part := _LABELS.fullmatch(text) or _RANGE.fullmatch(text)):
            return Path(text), self.selection
        chosen = _labels(part["labels"]) if part.re is _LABELS else _ends(part, text)
        where = Path(part["path"]) if part["path"] else self.location
        return where, Selection(**msgspec.structs.asdict(self.selection) | chosen)


def _labels(text: str) -> dict[str, Any]:
    return {"labels": tuple(tuple(label.split("=", 1)) for label in text.split(","))}


def _ends(span: re.Match[str], text: str) -> dict[str, Any]:
    ends = {f"{e}_ns": parse_time_ns(span[e], text) for e in ("since", "until") if span[e]}
    if len(ends) == 2 and ends["since_ns"] >= ends["until_ns"]:
        raise InputError(f"the range {text} does not start before it ends")
    return ends


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


@option_group("sources")
@with_connection
def with_sources(
    since: Annotated[
        str | None, _option("--since", "TIME", f"Captures that end at or after this, {_TIME}.")
    ] = None,
    until: Annotated[
        str | None, _option("--until", "TIME", "Captures that start before this.")
    ] = None,
    workload: Annotated[str | None, _option("--workload", "NAME", "Only this workload.")] = None,
    host: Annotated[str | None, _option("--host", "NAME", "Only this host.")] = None,
    rank: Annotated[int | None, _option("--rank", "N", "Only this rank.")] = None,
    *,
    location: LogLocation,
) -> Sources:
    since_ns = None if since is None else parse_time_ns(since, "--since")
    until_ns = None if until is None else parse_time_ns(until, "--until")
    return Sources(Selection(since_ns, until_ns, workload, host, rank), location)
