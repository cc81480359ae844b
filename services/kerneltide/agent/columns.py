"""Lets any other profiler publish what it recorded, as columns."""

import json
import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from kerneltide.agent.job.pauses import disabled
from kerneltide.agent.naming import Identity
from kerneltide.agent.publish import publish_capture
from kerneltide.base.errors import InputError
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device, seal
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents, GpuKind, Spans
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.log.topics import DEFAULT_PREFIX, checked_prefix
from kerneltide.readers import limits

Columns = Mapping[str, Any]
_Events = TypeVar("_Events", bound=Spans)

_REQUIRED = ("name", "start_ns", "dur_ns")
_GPU_COLUMNS = (*_REQUIRED, "kind", "device", "stream", "correlation", "grid", "size_bytes")
_CPU_COLUMNS = (*_REQUIRED, "kind", "thread", "correlation", "shapes")
_RANGES = {"start_ns": (1, limits.MAX_TIME_NS), "dur_ns": (0, limits.MAX_DURATION_NS)}


def publish_columns(
    workload: str,
    *,
    gpu: Columns | None = None,
    cpu: Columns | None = None,
    host: str = "",
    rank: int = -1,
    gpu_model: str = "",
    round_id: str = "",
    labels: Mapping[str, object] | None = None,
    kafka: str | None = None,
    prefix: str | None = None,
    data: str | os.PathLike[str] | None = None,
) -> str:
    """Publish one capture, wait until the log has it, and return its id.

    `gpu` and `cpu` map column names to sequences of equal length, or to one value for all rows.
    Both need `name`, `start_ns` and `dur_ns`. `gpu` may have `kind` ("kernel", "memcpy",
    "memset"), `device`, `stream`, `correlation`, `grid` and `size_bytes`; `cpu` may have `kind`
    ("op", "annotation", "api", "overhead"), `thread`, `correlation` and `shapes`.
    Raises `InputError` for bad columns, and `KerneltideError` if the log cannot be written.
    """
    if not workload:
        raise InputError("the workload needs a name")
    if not isinstance(rank, numbers.Integral):
        raise InputError(f"the rank must be an integer, not {rank!r:.40}")
    if not isinstance(gpu_model, str):
        raise InputError(f"gpu_model must be text, not {gpu_model!r:.40}")
    texts = {name: str(value) for name, value in (labels or {}).items()}
    identity = Identity(
        workload=workload, host=host, rank=int(rank), round_id=round_id, labels=texts
    )
    capture = identity.apply(capture_of(cpu, gpu, gpu_model))
    if disabled():
        return capture.info.id
    with closing(_location(kafka, prefix, data).open()) as log:
        log.ensure_topics()
        with closing(log.producer()) as producer:
            publish_capture(producer, capture)
            producer.flush()
    return capture.info.id


def capture_of(cpu: Columns | None, gpu: Columns | None, gpu_model: str = "") -> Capture:
    host_events = _table("cpu", CpuEvents, CpuKind, _CPU_COLUMNS, cpu)
    gpu_events = _table("gpu", GpuEvents, GpuKind, _GPU_COLUMNS, gpu)
    if not len(host_events) + len(gpu_events):
        raise InputError("there are no events to publish")
    if host_events.correlation[host_events.kind != CpuKind.API].any():
        raise InputError('cpu: only rows whose kind is "api" may have a correlation')
    model = gpu_model[: limits.MAX_HEADER_TEXT]
    devices = tuple(Device(index, model) for index in np.unique(gpu_events.device).tolist())
    if len(devices) > limits.MAX_DEVICES:
        raise InputError(f"gpu: a capture may have {limits.MAX_DEVICES} devices at most")
    return seal(CaptureInfo(format="columns", devices=devices), host_events, gpu_events)


def _table(
    side: str,
    table: type[_Events],
    kinds: type[IntEnum],
    allowed: tuple[str, ...],
    given: Columns | None,
) -> _Events:
    if given is None:
        return table.of()
    if not hasattr(given, "keys"):
        raise InputError(f"{side}: give a mapping from names to columns, not rows")
    if unknown := [name for name in given if name not in allowed]:
        raise InputError(f"{side}: no column {unknown[0]!r}; there are {', '.join(allowed)}")
    if missing := [name for name in _REQUIRED if name not in given]:
        raise InputError(f"{side}: the column {missing[0]!r} is missing")
    try:
        rows = len(np.atleast_1d(given["start_ns"]))
        columns: dict[str, Any] = {}
        for name in allowed:
            if name not in given:
                continue
            is_text = name == "kind" or table.columns()[name].text
            values = _texts(name, given[name]) if is_text else _integers(name, given[name])
            if values.ndim and len(values) != rows:
                raise ValueError(f"{name} has {len(values)} values, and start_ns {rows}")
            values = np.broadcast_to(values, rows)
            columns[name] = values.tolist() if is_text else values
        if "kind" in columns:
            columns["kind"] = _kinds(kinds, columns["kind"])
        return table.of(**columns)
    except ValueError as error:
        raise InputError(f"{side}: {error}") from None


def _texts(name: str, given: Any) -> Array:
    single = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    texts = [_text(name, value) for value in ([given] if single else given)]
    if any(len(text.encode()) > limits.MAX_NAME_BYTES for text in set(texts)):
        raise ValueError(f"{name} has a value of over {limits.MAX_NAME_BYTES} bytes")
    return np.array(texts[0] if single else texts, object)


def _text(name: str, value: Any) -> str:
    """Shapes are spelled as the readers spell them, so that both give one signature."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return str(value)
    if value is None and name in ("shapes", "grid"):
        return ""
    try:
        if name == "shapes":
            sizes = [[operator.index(size) for size in shape] for shape in value]
            return json.dumps(sizes, separators=(",", ":"))
        if name == "grid":
            return "x".join(str(operator.index(size)) for size in np.ravel(value))
    except TypeError:
        pass
    raise ValueError(f"{name} cannot hold {value!r:.40}")


def _integers(name: str, given: Any) -> Array:
    values = np.asarray(given)
    if values.ndim > 1:
        raise ValueError(f"{name} must have one number for each row")
    if not values.size:
        return values.astype(np.int64)
    if values.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold 64-bit integers, not {values.dtype}")
    least, most = _RANGES.get(name, (0, 2**63 - 1))
    if int(values.min()) < least or int(values.max()) > most:
        raise ValueError(f"{name} must be from {least} to {most}")
    return values.astype(np.int64)


def _kinds(kinds: type[IntEnum], names: list[str]) -> list[int]:
    known = {kind.name.lower(): kind.value for kind in kinds}
    if unknown := set(names) - known.keys():
        raise ValueError(f"kind {min(unknown)!r} is not one of {', '.join(known)}")
    return [known[name] for name in names]


def _location(
    kafka: str | None, prefix: str | None, data: str | os.PathLike[str] | None
) -> LogLocation:
    def variable(name: str) -> str:
        return os.environ.get(f"KERNELTIDE_{name.upper()}", "")

    texts = ("tls_ca", "tls_cert", "tls_key", "tls_key_password", "sasl_username", "sasl_password")
    security: dict[str, Any] = {name: variable(name) for name in texts}
    security["tls"] = variable("tls").lower() in ("1", "true", "yes", "on")
    if mechanism := variable("sasl_mechanism"):
        security["sasl_mechanism"] = mechanism.upper()
    bootstrap = kafka or ("" if data else variable("kafka"))
    return LogLocation(
        kafka=KafkaConfig(bootstrap, **security) if bootstrap else None,
        data=os.fspath(data or variable("data")),
        prefix=checked_prefix(prefix or variable("prefix") or DEFAULT_PREFIX),
    )
