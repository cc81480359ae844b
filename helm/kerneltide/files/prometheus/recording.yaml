# Written by `python -m monitoring`. Change the source in monitoring/, not this file.
groups:
- name: kerneltide.records
  rules:
  - record: workload_kind:kerneltide_gpu_time_seconds:rate5m
    expr: sum by (cluster, namespace, workload, kind) (rate(kerneltide_gpu_time_seconds_total[5m]))
  - record: workload:kerneltide_gpus:count
    expr: count by (cluster, namespace, workload) (group by (cluster, namespace, workload, host, gpu, uuid) (kerneltide_gpu_info))
