"""The recording rules: sums over the series of single GPUs, which fleet panels cannot afford."""

from monitoring.promql import WORKLOAD

GPU_TIME = "workload_kind:kerneltide_gpu_time_seconds:rate5m"
GPUS = "workload:kerneltide_gpus:count"

RECORDS = {
    # To get a share over any stretch, sum this over the stretch first and divide afterwards.
    GPU_TIME: f"sum by ({WORKLOAD}, kind) (rate(kerneltide_gpu_time_seconds_total[5m]))",
    # Ranks that share a GPU count once, and so does a GPU that two simulators export.
    GPUS: (f"count by ({WORKLOAD}) (group by ({WORKLOAD}, host, gpu, uuid) (kerneltide_gpu_info))"),
}
