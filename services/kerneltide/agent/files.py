"""Publishes trace files once."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.job_names import job_names
from kerneltide.agent.naming import Identity, PathTemplate, identities, is_sidecar
from kerneltide.agent.publish import publish_capture
from kerneltide.agent.rounds import FolderRounds
from kerneltide.base.errors import InputError
from kerneltide.events.capture import Source
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.log.protocol import Log
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.files import Reading, discover, read_file


@dataclass
class Published:
    captures: int = 0
    events: int = 0
    notices: list[Notice] = field(default_factory=list)
    #: One message for each path that could not be read.
    errors: list[str] = field(default_factory=list)


def read_named(
    path: Path, identity: Identity, template: PathTemplate | None, vendors: VendorTable | None
) -> Reading:
    captures, notices = read_file(path, vendors=vendors)
    for known in identities(path, identity, template):
        captures = [known.apply(capture) for capture in captures]
    return Reading(captures, notices)


def publish_paths(
    log: Log,
    paths: Iterable[str | os.PathLike[str]],
    identity: Identity | None = None,
    *,
    template: PathTemplate | None = None,
    vendors: VendorTable | None = None,
    graphs: GraphOperators | None = None,
    parents: Sequence[Path] = (),
) -> Published:
    """Return once the log has acknowledged every file that could be read.

    For `parents`, see `job_names`.
    """
    identity, graphs = identity or Identity(), graphs or GraphOperators()
    result, rounds, seen = Published(), FolderRounds(), set[str]()
    files = _find(paths, result)
    if not files:
        return result
    unnamed = [path for path in files if not _is_named(path, identity, template)]
    jobs, result.notices = job_names(unnamed, vendors, parents)
    log.ensure_topics()
    with closing(log.producer()) as producer:
        for path, named in files.items():
            try:
                reading = read_named(path, identity, template, vendors)
                result.notices += reading.notices
                for capture in reading.captures:
                    if path in jobs and capture.info.source.workload == Source().workload:
                        capture = capture.with_source(workload=jobs[path])
                    if capture.info.id in seen:
                        result.notices.append(notice(str(path), "duplicate_capture"))
                        continue
                    capture, notices = graphs.named(capture, path, files.keys)
                    result.notices += notices
                    publish_capture(producer, rounds.assign(path, capture))
                    seen.add(capture.info.id)
                    result.captures += 1
                    result.events += capture.info.events
            except InputError as error:
                if is_bystander(path, error, [path] if named else []):
                    result.notices.append(notice(str(path), "skipped_file"))
                else:
                    result.errors.append(str(error))
        producer.flush()
    if not result.captures and not result.errors:
        result.errors.append(f"{next(iter(files)).parent}: the folder holds no trace files")
    return result


def _is_named(path: Path, identity: Identity, template: PathTemplate | None) -> bool:
    try:
        return any(known.workload for known in identities(path, identity, template))
    except InputError:
        return True  # It is reported when it is read.


def _find(paths: Iterable[str | os.PathLike[str]], result: Published) -> dict[Path, bool]:
    """Map each file to whether the user named it, as opposed to its folder."""
    files: dict[Path, bool] = {}
    for given in map(Path, paths):
        try:
            found = [path for path in discover([given]) if not is_sidecar(path)]
            if not found and not is_sidecar(given):
                raise InputError(f"{given}: the folder holds no trace files")
        except InputError as error:
            result.errors.append(str(error))
        else:
            files |= {path: path == given or files.get(path, False) for path in found}
    return files
