"""Says whose a trace file is: from options, from its path, or from a sidecar file."""

import re
from pathlib import Path

import msgspec

from kerneltide.agent.job.settings import check_names
from kerneltide.base.errors import InputError
from kerneltide.events.capture import Capture

SIDECAR = "kerneltide.json"
_MAX_SIDECAR_BYTES = 65_536
_MAX_RANK = 2**31 - 1


class Identity(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Replaces what a trace says of itself. A field that is left out replaces nothing."""

    workload: str = ""
    host: str = ""
    rank: int = -1
    round_id: str = ""
    labels: dict[str, str] = {}

    def __post_init__(self) -> None:
        check_names(self.workload or "default", self.host, self.labels)
        check_names("default", self.round_id, {})
        if not -1 <= self.rank <= _MAX_RANK:
            raise InputError(f"{self.rank} is no rank")

    def apply(self, capture: Capture) -> Capture:
        info = capture.info
        return capture.with_info(
            round_id=self.round_id or info.round_id, labels=info.labels | self.labels
        ).with_source(
            workload=self.workload or info.source.workload,
            host=self.host or info.source.host,
            rank=info.source.rank if self.rank < 0 else self.rank,
        )


class PathTemplate:
    """Matches the end of a path, such as "{workload}/{release}/rank{rank}.*".

    `workload`, `host`, `rank` and `round_id` set those; any other field becomes a label.
    `*` stands for any text within a name, and `**/` for any folders.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        pattern = "".join(map(_as_pattern, re.split(r"(\{\w+\}|\*\*/|\*)", text.lstrip("/"))))
        try:
            self._pattern = re.compile(f"(?:^|/){pattern}$")
        except re.error as error:
            raise InputError(
                f"--path-template {text!r}: a field is repeated or misnamed"
            ) from error

    def identity(self, path: Path) -> Identity:
        found = self._pattern.search(path.absolute().as_posix())
        if not found:
            raise InputError(f"{path}: does not fit the path template {self.text!r}")
        fields = found.groupdict()
        named = {key: fields.pop(key, "") for key in ("workload", "host", "round_id")}
        try:
            return Identity(**named, rank=int(fields.pop("rank", -1)), labels=fields)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _as_pattern(piece: str) -> str:
    if re.fullmatch(r"\{\w+\}", piece):
        return "(?P<rank>[0-9]{1,9})" if piece == "{rank}" else f"(?P<{piece[1:-1]}>[^/]+?)"
    if "{" in piece or "}" in piece:
        raise InputError(f"--path-template: {piece!r} is no field such as {{workload}}")
    return {"*": "[^/]*?", "**/": "(?:[^/]+/)*"}.get(piece, re.escape(piece))


def is_sidecar(path: Path) -> bool:
    return path.name == SIDECAR or path.name.endswith("." + SIDECAR)


def identities(path: Path, given: Identity, template: PathTemplate | None) -> list[Identity]:
    """List what is known of a file, the most specific last."""
    sidecars = (path.with_name(SIDECAR), path.with_name(f"{path.name}.{SIDECAR}"))
    from_path = [template.identity(path)] if template else []
    return [given, *from_path, *(_read_sidecar(s) for s in sidecars if s.is_file())]


def _read_sidecar(path: Path) -> Identity:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SIDECAR_BYTES + 1)
        if len(data) > _MAX_SIDECAR_BYTES:
            raise InputError(f"a sidecar may have {_MAX_SIDECAR_BYTES} bytes at most")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return msgspec.json.decode(text, type=Identity, strict=False)
    except (OSError, ValueError, InputError) as error:
        raise InputError(f"{path}: bad sidecar: {error}") from None
