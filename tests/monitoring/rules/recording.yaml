rule_files: [../../../monitoring/generated/prometheus/recording.yaml]
evaluation_interval: 1m
tests:
  - name: GPU time adds up over GPUs
    interval: 1m
    input_series:
      - series: 'kerneltide_gpu_time_seconds_total{workload="w",gpu="0",kind="idle"}'
        values: 0+15x10
      - series: 'kerneltide_gpu_time_seconds_total{workload="w",gpu="1",kind="idle"}'
        values: 0+30x10
    promql_expr_test:
      - expr: workload_kind:kerneltide_gpu_time_seconds:rate5m
        eval_time: 10m
        exp_samples:
          - labels: 'workload_kind:kerneltide_gpu_time_seconds:rate5m{workload="w",kind="idle"}'
            value: 0.75

  - name: a GPU that two ranks share counts once
    interval: 1m
    input_series:
      - series: 'kerneltide_gpu_info{workload="w",host="a",gpu="0",rank="0"}'
        values: 1x10
      - series: 'kerneltide_gpu_info{workload="w",host="a",gpu="0",rank="1"}'
        values: 1x10
      - series: 'kerneltide_gpu_info{workload="w",host="b",gpu="0",rank="2"}'
        values: 1x10
    promql_expr_test:
      - expr: workload:kerneltide_gpus:count
        eval_time: 10m
        exp_samples:
          - labels: 'workload:kerneltide_gpus:count{workload="w"}'
            value: 2
