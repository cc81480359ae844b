"""Finds out who this process is, from its environment variables and from PyTorch."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from kerneltide.agent.job import torch_private
from kerneltide.agent.job.harmless import harmless
from kerneltide.agent.job.settings import MAX_TEXT, Settings

_HOST = ("NODE_NAME", "K8S_NODE_NAME", "KUBERNETES_NODE_NAME", "SLURMD_NODENAME")
_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_LABELS = {
    "slurm_job": ("SLURM_JOB_ID",),
    "slurm_cluster": ("SLURM_CLUSTER_NAME",),
    "k8s_namespace": ("POD_NAMESPACE", "K8S_NAMESPACE", "KUBERNETES_NAMESPACE"),
    "k8s_pod": ("POD_NAME", "K8S_POD_NAME", "KUBERNETES_POD_NAME"),
}


class Identity:
    """Any thread of the agent may ask."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._fields = settings, identity(settings)
        self._devices: list[dict[str, Any]] = []

    def fields(self) -> dict[str, Any]:
        # A job that has destroyed its process group is still the rank that it was.
        if process_group():
            with harmless("find out the rank"):
                self._fields = identity(self._settings)
        return self._fields

    def device_fields(self) -> dict[str, Any]:
        """Fields of a `RankPulse`, for the device on which the job has held most memory.

        Each device is asked by its index, since asking for the current one would open it.
        """
        runtime = _started_runtime(device_type(self._settings))
        self._devices = self._devices or devices(self._settings)
        peaks = [torch_private.peak_bytes(runtime, one["index"]) for one in self._devices]
        if not any(peaks):
            return {}
        index = peaks.index(max(peaks))
        return {
            "devices": [one for one, peak in zip(self._devices, peaks) if peak],
            "device_bytes": peaks[index],
            "device_limit_bytes": runtime.get_device_properties(index).total_memory,
        }


def identity(settings: Settings, environ: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """Return fields of a `CaptureInfo`. Ask again later: a job learns its rank as it starts."""
    rank, world_size, backend = _from_process_group() or (*_from_variables(environ), "")
    kind = device_type(settings)
    if world_size > 1 and not backend:
        backend = settings.device_types[kind][1]
    labels = {name: _first(environ, variables) for name, variables in _LABELS.items()}
    if "KUBERNETES_SERVICE_HOST" in environ and not labels["k8s_pod"]:
        labels["k8s_pod"] = _first(environ, ("HOSTNAME",))
    return {
        "source": {
            "workload": settings.workload,
            "host": settings.host or _first(environ, _HOST) or os.uname().nodename,
            "rank": rank,
            "pid": os.getpid(),
        },
        "world_size": world_size,
        "backend": backend,
        "labels": {name: text for name, text in labels.items() if text} | settings.labels,
    }


def device_type(settings: Settings) -> str:
    """The type that the user named, or else one whose runtime the job has started."""
    if settings.device:
        return settings.device_type
    return next((kind for kind in settings.device_types if _started_runtime(kind)), "cpu")


def devices(settings: Settings) -> list[dict[str, Any]]:
    runtime = _started_runtime(device_type(settings))
    found = []
    for index in range(runtime.device_count() if runtime else 0):
        properties = runtime.get_device_properties(index)
        uuid = str(getattr(properties, "uuid", ""))
        # dcgm-exporter and nvidia-smi spell it with this prefix.
        uuid = f"GPU-{uuid.removeprefix('GPU-')}" if uuid else ""
        found.append({"index": index, "model": properties.name, "uuid": uuid})
    return found


def process_group() -> Any:
    """Return `torch.distributed` if the job has set it up."""
    distributed = sys.modules.get("torch.distributed")
    ready = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if ready else None


def _started_runtime(kind: str) -> Any:
    # Asking a runtime that has not started would start it, and break a later fork.
    runtime = getattr(sys.modules.get("torch"), kind, None)
    started = hasattr(runtime, "get_device_properties") and runtime.is_initialized()  # type: ignore[union-attr]
    return runtime if started else None


def _from_process_group() -> tuple[int, int, str] | None:
    group = process_group()
    return (group.get_rank(), group.get_world_size(), str(group.get_backend())) if group else None


def _from_variables(environ: Mapping[str, str]) -> tuple[int, int]:
    for names in _RANK_AND_SIZE:
        rank, size = (environ.get(name, "") for name in names)
        if rank.isdecimal() and len(rank) < 10:
            return int(rank), int(size) if size.isdecimal() and len(size) < 10 else 0
    return -1, 0


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> str:
    found = (environ.get(name, "")[:MAX_TEXT] for name in names)
    return next((text for text in found if text and text.isprintable()), "")
