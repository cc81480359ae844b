"""The fields that we read of a Kineto header. The rest can hold the job's environment."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from kerneltide.events.capture import CaptureInfo, Device, Source
from kerneltide.readers import limits
from kerneltide.readers.limits import header_text
from kerneltide.readers.numbers import integer

_LABEL_NAME = re.compile(r"[A-Za-z_][\w.\-/]{0,62}", re.ASCII)
_MAX_RANK = 2**31 - 1

Header = dict[str, Any]


def base_time_ns(header: Header) -> int:
    base_ns = integer(header.get("baseTimeNanoseconds"), 0)
    return base_ns if 0 <= base_ns < limits.MAX_TIME_NS else 0


def capture_info(header: Header) -> CaptureInfo:
    """A field of the wrong type counts as absent."""
    job, ours = _object(header.get("distributedInfo")), _object(header.get("kerneltide"))
    return CaptureInfo(
        source=Source(
            workload=header_text(ours.get("workload")) or Source().workload,
            host=header_text(ours.get("host")) or header_text(header.get("host_name")),
            rank=_index(job.get("rank"), -1),
        ),
        world_size=_index(job.get("world_size"), 0),
        backend=header_text(job.get("backend")),
        devices=_devices(header.get("deviceProperties"), ours.get("devices")),
        labels=_labels(ours.get("labels")),
        round_id=header_text(ours.get("round_id")),
        simulated=ours.get("simulated") is True,
        format="kineto",
    )


def _object(value: object) -> Header:
    # `add_metadata` stores a string where `add_metadata_json` stores an object.
    if isinstance(value, str):
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value)
    return value if isinstance(value, dict) else {}


def _index(value: object, missing: int) -> int:
    number = integer(value, missing)
    return number if 0 <= number <= _MAX_RANK else missing


def _labels(value: object) -> dict[str, str]:
    sound = [
        (name, header_text(text))
        for name, text in _object(value).items()
        if isinstance(text, str) and _LABEL_NAME.fullmatch(name)
    ]
    return dict(sorted(sound)[: limits.MAX_LABELS])


def _devices(*lists: object) -> tuple[Device, ...]:
    """A later list adds to an earlier one."""
    devices: dict[int, Device] = {}
    for entries in lists:
        if not isinstance(entries, list):
            continue
        for position, entry in enumerate(map(_object, entries[: limits.MAX_DEVICES])):
            index = _index(entry.get("index", entry.get("id")), position)
            known = devices.get(index, Device(index))
            major, minor = (_index(entry.get(f"compute{part}"), -1) for part in ("Major", "Minor"))
            devices[index] = Device(
                index,
                header_text(entry.get("model", entry.get("name"))) or known.model,
                header_text(entry.get("uuid")) or known.uuid,
                max(integer(entry.get("totalGlobalMem"), 0), 0) or known.memory_bytes,
                _index(entry.get("numSms"), 0) or known.multiprocessors,
                f"{major}.{minor}" if min(major, minor) >= 0 else known.capability,
            )
    return tuple(devices.values())
