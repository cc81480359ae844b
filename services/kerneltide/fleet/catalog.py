"""Every metric of the fleet stage."""

from typing import Literal, NamedTuple

_Type = Literal["counter", "gauge", "histogram"]


class Metric(NamedTuple):
    name: str
    type: _Type
    labels: tuple[str, ...]
    help: str

    def labelled(self, values: tuple[str, ...]) -> dict[str, str]:
        """Values past those of its own labels are further labels: a name, then its value."""
        further = values[len(self.labels) :]
        return dict(zip(self.labels, values, strict=False)) | dict(
            zip(further[::2], further[1::2], strict=True)
        )

    @property
    def family(self) -> str:
        """The three metrics of a histogram share one."""
        return self.name.rpartition("_")[0] if self.type == "histogram" else self.name


_TYPES: dict[str, _Type] = {"total": "counter"}
_TYPES |= dict.fromkeys(("bucket", "sum", "count"), "histogram")
_WALL = "Wall time of every step of every rank."

_WORKLOAD = "workload"
_SOURCE = "workload host rank"
_GPU = "workload host rank gpu"
_FINDING = "workload kind name op host uuid ranks since changed replay id"
_INCIDENT = "workload kind id"
_MODEL = "workload model"
_PHASE = "workload phase"

# Names lack the prefix. Their ends give their types.
_ROWS = (
    ("gpu_time_seconds_total", f"{_GPU} kind", "Captured time of a GPU, by what it was doing."),
    ("gpu_info", f"{_GPU} model uuid", "Always 1; names a GPU's model and UUID."),
    ("gpu_drift_ratio", _GPU, "Time of a GPU's typical kernel, over its baseline."),
    ("gpu_peer_ratio", _GPU, "Time of a GPU's typical kernel, over that of its peers."),
    ("captured_seconds_total", _SOURCE, "Time that the source's captures cover."),
    ("source_last_report_timestamp_seconds", _SOURCE, "When the source last reported."),
    ("source_not_captured", f"{_SOURCE} reason", "1 while the source takes no captures."),
    ("collective_wait_caused_seconds_total", _SOURCE, "Time that other ranks waited for this."),
    ("workload_info", f"{_WORKLOAD} simulated", "Always 1; also has the job's chosen labels."),
    ("workload_ongoing", _WORKLOAD, "1 while the workload's agents promise more captures."),
    ("workload_last_report_timestamp_seconds", _WORKLOAD, "When the workload last reported."),
    ("workload_capture_interval_seconds", _WORKLOAD, "Usual time between a source's captures."),
    (
        "workload_unjudged_captures",
        f"{_WORKLOAD} reason",
        "Captures in a row that were not judged.",
    ),
    ("captures_total", _WORKLOAD, "Captures that have events."),
    ("gpu_captured_seconds_total", _WORKLOAD, "Captured time, summed over the workload's GPUs."),
    ("gpu_events_total", f"{_WORKLOAD} outcome", "GPU events: linked, or the reason why not."),
    ("lost_events_total", f"{_WORKLOAD} side reason", "Events that are in no window."),
    ("agent_dropped_captures_total", f"{_WORKLOAD} reason", "Captures that agents dropped."),
    ("agent_captures_cut_short_total", f"{_WORKLOAD} reason", "Captures that had to end early."),
    ("steps_total", f"{_WORKLOAD} timing", "Whole steps, summed over sources."),
    (
        "step_time_seconds_total",
        f"{_WORKLOAD} timing",
        "Time of those steps. With timing gpu it is their GPU span, first GPU event to last.",
    ),
    ("step_wall_seconds_bucket", f"{_WORKLOAD} le", _WALL),
    ("step_wall_seconds_sum", _WORKLOAD, _WALL),
    ("step_wall_seconds_count", _WORKLOAD, _WALL),
    ("pulse_seconds_total", _WORKLOAD, "Time that pulses cover, summed over ranks."),
    ("gc_seconds_total", _WORKLOAD, "Time in Python's garbage collection, summed over ranks."),
    ("compile_seconds_total", _WORKLOAD, "Time in PyTorch's compiler, summed over ranks."),
    ("io_bytes_total", _WORKLOAD, "Bytes read and written, summed over ranks."),
    ("collectives_completed_total", _WORKLOAD, "Collectives completed, summed over ranks."),
    ("memory_used_bytes", f"{_WORKLOAD} memory", "Memory in use on the rank nearest its limit."),
    ("memory_limit_bytes", f"{_WORKLOAD} memory", "The use at which that rank has none left."),
    ("workload_last_step_timestamp_seconds", _WORKLOAD, "When a pulse last told of a step."),
    ("workload_last_progress_timestamp_seconds", _WORKLOAD, "When one last told of any progress."),
    ("workload_crashed", _WORKLOAD, "1 from a crash until the job is back."),
    ("replay_error_ratio", _WORKLOAD, "Distance of simulated from measured time, recently."),
    ("replay_nodes_total", _WORKLOAD, "Nodes replayed."),
    ("replay_anchored_nodes_total", _WORKLOAD, "Nodes replayed at their recorded time."),
    ("critical_path_seconds_total", f"{_WORKLOAD} kind", "The critical path, by kind."),
    ("gpu_idle_seconds_total", f"{_WORKLOAD} cause", "Idle GPU time, by cause."),
    ("gpu_idle_in_seconds_total", f"{_WORKLOAD} op", "Idle GPU time, by where the host was."),
    ("kernel_time_seconds_total", f"{_WORKLOAD} kernel", "GPU time of the top kernels."),
    ("op_time_seconds_total", f"{_WORKLOAD} op", "GPU time of the top operators."),
    ("host_op_time_seconds_total", f"{_WORKLOAD} op", "Exclusive host time of top operators."),
    ("collective_time_seconds_total", f"{_WORKLOAD} collective", "Time in collectives."),
    ("collective_bytes_total", f"{_WORKLOAD} collective", "Size of collectives."),
    ("computation_seconds_total", _WORKLOAD, "Durations of the GPU events that compute."),
    ("computation_covered_seconds_total", _WORKLOAD, "Those whose formula and peak are known."),
    ("flops_total", _WORKLOAD, "FLOPs of the captured GEMMs, attention and convolutions."),
    ("flops_at_peak_seconds_total", _WORKLOAD, "Time that those would take at the GPU's peak."),
    ("family_time_seconds_total", f"{_WORKLOAD} family", "GPU time that has a roofline."),
    ("family_roofline_seconds_total", f"{_WORKLOAD} family", "The least that it could be."),
    ("usage_gpu_seconds_total", _MODEL, "Wall time for which GPUs were held, summed over them."),
    ("usage_hung_seconds_total", _MODEL, "The part of that time in which the job hung."),
    ("usage_sampled_seconds_total", f"{_MODEL} kind", "Captured time, scaled up to wall time."),
    ("usage_at_peak_seconds_total", _MODEL, "Time of the FLOPs at the peak, scaled up alike."),
    ("usage_advice_seconds_total", f"{_WORKLOAD} rule", "The gain of a fix, scaled up alike."),
    ("usage_kernel_seconds_total", f"{_WORKLOAD} kernel", "A top kernel's time, scaled up alike."),
    ("usage_gpu_hour_price", _MODEL, "The configured price of one GPU for one hour."),
    ("inference_steps_total", _PHASE, "A server's whole captured steps, summed over ranks."),
    ("inference_step_seconds_total", _PHASE, "Step time of those."),
    ("inference_tokens_total", _PHASE, "Their tokens, where the steps' names give them."),
    ("inference_token_seconds_total", _PHASE, "Step time of the steps whose tokens are known."),
    ("graph_node_seconds", f"{_WORKLOAD} id", "An operator's time in the latest window."),
    (
        "graph_edge_seconds",
        f"{_WORKLOAD} id source target",
        "Time of the target operator where it followed the source, in the latest window.",
    ),
    ("kernel_drift_ratio", f"{_WORKLOAD} kernel", "A kernel's time, over its baseline."),
    ("op_drift_ratio", f"{_WORKLOAD} op", "An operator's time per call, over its baseline."),
    ("drift_watched_ratio", _WORKLOAD, "Share of computation time that has a baseline."),
    ("finding_ratio", _FINDING, "How many times slower; present while the finding fires."),
    ("finding_lost_ratio", _FINDING, "Time that the finding adds, over a step's GPU span."),
    ("finding_page", _FINDING, "1 if the finding leads a critical incident, else 0."),
    ("finding_gpus", _FINDING, "GPUs or processes that show the finding now."),
    ("finding_onset_timestamp_seconds", _FINDING, "Start of the finding's first slow capture."),
    ("incident_page", _FINDING, "1 if the incident is critical, 0 if it is a notice."),
    ("incident_lost_ratio", _INCIDENT, "Share of a step that the incident's findings cost."),
    (
        "incident_text_timestamp_seconds",
        f"{_INCIDENT} severity summary detail",
        "When the incident's alert last had this text.",
    ),
    ("fleet_summaries_total", "outcome", "Summaries read: counted, old, repeat or over_limit."),
    ("fleet_pulses_total", "outcome", "Pulses read: counted, repeat or over_limit."),
    ("fleet_held", "what", "How much the fleet stage holds of each thing that it limits."),
    ("fleet_omitted_series", "", "Series left out of this scrape by the limit on series."),
)

METRICS = {
    name: Metric(
        f"kerneltide_{name}",
        _TYPES.get(name.rpartition("_")[2], "gauge"),
        tuple(labels.split()),
        text,
    )
    for name, labels, text in _ROWS
}
