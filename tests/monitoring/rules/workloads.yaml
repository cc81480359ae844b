rule_files: [../../../monitoring/generated/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: only a workload that promised more and is overdue is silent
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="crashed",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="crashed"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="crashed"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="crashed"}'
        values: 60x60
      - series: 'kerneltide_workload_info{workload="alerted",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="alerted"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="alerted"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="alerted"}'
        values: 60x60
      - series: 'kerneltide_incident_page{workload="alerted",kind="crash"}'
        values: 1x60
      - series: 'kerneltide_workload_info{workload="ended",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="ended"}'
        values: 0x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="ended"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="ended"}'
        values: 60x60
      - series: 'kerneltide_workload_info{workload="hourly",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="hourly"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="hourly"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="hourly"}'
        values: 3600x60
      - series: 'kerneltide_workload_info{workload="healthy",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="healthy"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="healthy"}'
        values: 0+60x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="healthy"}'
        values: 60x60
      - series: 'kerneltide_stage_ready{stage="linker"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="linker"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="simulate"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="simulate"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="fleet"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="fleet"}'
        values: 12x60
    alert_rule_test:
      - {eval_time: 18m, alertname: KerneltideWorkloadSilent, exp_alerts: []}
      - eval_time: 20m
        alertname: KerneltideWorkloadSilent
        exp_alerts:
          - exp_labels: {severity: warning, workload: crashed, simulated: "false"}
            exp_annotations:
              summary: "crashed: nothing has arrived for 20m 0s"
              description: "Its agents did not say that it had ended. Its nodes are down, or their agents have stopped or cannot reach Kafka."
              runbook_url: docs/alerts.md#kerneltideworkloadsilent
              page_url: http://localhost:9464/#/workload/crashed

  - name: no workload is blamed while Kafka is down
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="crashed",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="crashed"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="crashed"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="crashed"}'
        values: 60x60
      - series: 'kerneltide_stage_ready{stage="linker"}'
        values: 0x60
      - series: 'kerneltide_stage_partitions{stage="linker"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="simulate"}'
        values: 0x60
      - series: 'kerneltide_stage_partitions{stage="simulate"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="fleet"}'
        values: 0x60
      - series: 'kerneltide_stage_partitions{stage="fleet"}'
        values: 12x60
    alert_rule_test:
      - {eval_time: 30m, alertname: KerneltideWorkloadSilent, exp_alerts: []}

  - name: nor while a stage is missing
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="crashed",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="crashed"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="crashed"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="crashed"}'
        values: 60x60
      - series: 'kerneltide_stage_ready{stage="fleet"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="fleet"}'
        values: 12x60
    alert_rule_test:
      - {eval_time: 30m, alertname: KerneltideWorkloadSilent, exp_alerts: []}

  - name: nor while a stage is behind
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="crashed",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_ongoing{workload="crashed"}'
        values: 1x60
      - series: 'kerneltide_workload_last_report_timestamp_seconds{workload="crashed"}'
        values: 0x60
      - series: 'kerneltide_workload_capture_interval_seconds{workload="crashed"}'
        values: 60x60
      - series: 'kerneltide_stage_ready{stage="linker"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="linker"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="simulate"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="simulate"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="fleet"}'
        values: 1x60
      - series: 'kerneltide_stage_partitions{stage="fleet"}'
        values: 12x60
      - series: 'kerneltide_stage_delay_seconds{stage="linker"}'
        values: 900x60
    alert_rule_test:
      - {eval_time: 30m, alertname: KerneltideWorkloadSilent, exp_alerts: []}

  - name: a loss counts even as the first value of its series, and for an hour
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="lossy",simulated="false"}'
        values: 1x90
      - series: 'kerneltide_lost_events_total{workload="lossy",side="gpu",reason="gap"}'
        values: _x5 250x85
      - series: 'kerneltide_gpu_events_total{workload="lossy",outcome="gap"}'
        values: _x5 250x85
      - series: 'kerneltide_gpu_events_total{workload="lossy",outcome="linked"}'
        values: 750x90
      - series: 'kerneltide_workload_info{workload="nearly-whole",simulated="false"}'
        values: 1x90
      - series: 'kerneltide_lost_events_total{workload="nearly-whole",side="gpu",reason="gap"}'
        values: 1x90
      - series: 'kerneltide_gpu_events_total{workload="nearly-whole",outcome="gap"}'
        values: 1x90
      - series: 'kerneltide_gpu_events_total{workload="nearly-whole",outcome="linked"}'
        values: 999x90
    alert_rule_test:
      - {eval_time: 9m, alertname: KerneltideWorkloadEventLoss, exp_alerts: []}
      - eval_time: 11m
        alertname: KerneltideWorkloadEventLoss
        exp_alerts:
          - exp_labels: {severity: warning, workload: lossy, simulated: "false"}
            exp_annotations:
              summary: "lossy: 25% of the last hour's GPU events were lost"
              description: "Its totals are too low. kerneltide_lost_events_total has the reasons."
              runbook_url: docs/alerts.md#kerneltideworkloadeventloss
              page_url: http://localhost:9464/#/workload/lossy
      - {eval_time: 70m, alertname: KerneltideWorkloadEventLoss, exp_alerts: []}

  - name: captures that go on being passed over are a warning, and a republished history is not
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="stuck",simulated="false"}'
        values: 1x60
      - series: 'kerneltide_workload_unjudged_captures{workload="stuck",reason="bad_records"}'
        values: 1 2 3x40 stale
      - series: 'kerneltide_workload_info{workload="history",simulated="false"}'
        values: 1x15 stale
      - series: 'kerneltide_workload_unjudged_captures{workload="history",reason="old"}'
        values: 500x15 stale
    alert_rule_test:
      - {eval_time: 21m, alertname: KerneltideWorkloadNotJudged, exp_alerts: []}
      - eval_time: 23m
        alertname: KerneltideWorkloadNotJudged
        exp_alerts:
          - exp_labels: {severity: warning, workload: stuck, reason: bad_records, simulated: "false"}
            exp_annotations:
              summary: "stuck: the last 3 captures were not judged: bad_records"
              description: "They are counted, but not compared with a baseline, so a slower kernel would raise no alert."
              runbook_url: docs/alerts.md#kerneltideworkloadnotjudged
              page_url: http://localhost:9464/#/workload/stuck
      - {eval_time: 50m, alertname: KerneltideWorkloadNotJudged, exp_alerts: []}
