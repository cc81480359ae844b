rule_files: [../../../monitoring/generated/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: lag that lasts alerts, and a burst does not
    interval: 1m
    input_series:
      - series: 'kerneltide_stage_delay_seconds{stage="linker",instance="a"}'
        values: 600x15 0x5
      - series: 'kerneltide_stage_delay_seconds{stage="linker",instance="b"}'
        values: 0x20
      - series: 'kerneltide_stage_delay_seconds{stage="fleet"}'
        values: 900x5 0x15
    alert_rule_test:
      - {eval_time: 9m, alertname: KerneltidePipelineLag, exp_alerts: []}
      - eval_time: 12m
        alertname: KerneltidePipelineLag
        exp_alerts:
          - exp_labels: {severity: warning, stage: linker}
            exp_annotations:
              summary: "The linker stage is 10m 0s behind"
              description: "Every alert about a workload comes at least that much later."
              runbook_url: docs/alerts.md#kerneltidepipelinelag
      - {eval_time: 17m, alertname: KerneltidePipelineLag, exp_alerts: []}

  - name: a loss alerts, and a late batch does not
    interval: 1m
    input_series:
      - series: 'kerneltide_stage_lost_total{stage="linker",reason="gap",unit="gpu_events"}'
        values: 0x39 3000x40
      - series: 'kerneltide_stage_lost_total{stage="linker",reason="late",unit="gpu_events"}'
        values: 0+10x80
    alert_rule_test:
      - {eval_time: 39m, alertname: KerneltidePipelineEventLoss, exp_alerts: []}
      - eval_time: 45m
        alertname: KerneltidePipelineEventLoss
        exp_alerts:
          - exp_labels: {severity: warning, stage: linker, reason: gap, unit: gpu_events}
            exp_annotations:
              summary: "The linker stage lost about 3000 gpu_events in 30 minutes: gap"
              description: "What was lost is missing from every total and from drift detection."
              runbook_url: docs/alerts.md#kerneltidepipelineeventloss
      - {eval_time: 75m, alertname: KerneltidePipelineEventLoss, exp_alerts: []}

  - name: a stage is down if it is gone or never came, but not while one process is ready
    interval: 1m
    input_series:
      - series: 'kerneltide_stage_ready{namespace="n",stage="linker",instance="a"}'
        values: 0x20
      - series: 'kerneltide_stage_partitions{namespace="n",stage="linker",instance="a"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{namespace="n",stage="linker",instance="b"}'
        values: 1x20
      - series: 'kerneltide_stage_partitions{namespace="n",stage="linker",instance="b"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{namespace="n",stage="fleet"}'
        values: 1 1 stale
      - series: 'kerneltide_stage_partitions{namespace="n",stage="fleet"}'
        values: 12 12 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: KerneltidePipelineDown, exp_alerts: []}
      - eval_time: 13m
        alertname: KerneltidePipelineDown
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", stage: fleet}
            exp_annotations:
              summary: "No process of the fleet stage is working"
              description: "No slowdown can be detected until one is. Captures wait in the log."
              runbook_url: docs/alerts.md#kerneltidepipelinedown
          - exp_labels: {severity: warning, stage: simulate}
            exp_annotations:
              summary: "No process of the simulate stage is working"
              description: "No slowdown can be detected until one is. Captures wait in the log."
              runbook_url: docs/alerts.md#kerneltidepipelinedown

  - name: a stage that runs but is not ready is down
    interval: 1m
    input_series:
      - series: 'kerneltide_stage_ready{stage="linker"}'
        values: 0x12 1x5
      - series: 'kerneltide_stage_partitions{stage="linker"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="simulate"}'
        values: 1x20
      - series: 'kerneltide_stage_partitions{stage="simulate"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="fleet"}'
        values: 1x20
      - series: 'kerneltide_stage_partitions{stage="fleet"}'
        values: 12x60
    alert_rule_test:
      - eval_time: 11m
        alertname: KerneltidePipelineDown
        exp_alerts:
          - exp_labels: {severity: warning, stage: linker}
            exp_annotations:
              summary: "No process of the linker stage is working"
              description: "No slowdown can be detected until one is. Captures wait in the log."
              runbook_url: docs/alerts.md#kerneltidepipelinedown
      - {eval_time: 14m, alertname: KerneltidePipelineDown, exp_alerts: []}

  - name: so is one that is ready but holds no partition
    interval: 1m
    input_series:
      - series: 'kerneltide_stage_ready{stage="linker"}'
        values: 1x20
      - series: 'kerneltide_stage_partitions{stage="linker"}'
        values: 0x12 12x5
      - series: 'kerneltide_stage_ready{stage="simulate"}'
        values: 1x20
      - series: 'kerneltide_stage_partitions{stage="simulate"}'
        values: 12x60
      - series: 'kerneltide_stage_ready{stage="fleet"}'
        values: 1x20
      - series: 'kerneltide_stage_partitions{stage="fleet"}'
        values: 12x60
    alert_rule_test:
      - eval_time: 11m
        alertname: KerneltidePipelineDown
        exp_alerts:
          - exp_labels: {severity: warning, stage: linker}
            exp_annotations:
              summary: "No process of the linker stage is working"
              description: "No slowdown can be detected until one is. Captures wait in the log."
              runbook_url: docs/alerts.md#kerneltidepipelinedown
      - {eval_time: 14m, alertname: KerneltidePipelineDown, exp_alerts: []}

  - name: either limit of the fleet stage alerts
    interval: 1m
    input_series:
      - series: 'kerneltide_fleet_omitted_series{namespace="a"}'
        values: 500x40
      - series: 'kerneltide_fleet_summaries_total{namespace="b",outcome="over_limit"}'
        values: 0+2x40
      - series: 'kerneltide_fleet_omitted_series{namespace="c"}'
        values: 0x40
      - series: 'kerneltide_fleet_summaries_total{namespace="c",outcome="counted"}'
        values: 0+2x40
    alert_rule_test:
      - {eval_time: 14m, alertname: KerneltideFleetAtLimit, exp_alerts: []}
      - eval_time: 35m
        alertname: KerneltideFleetAtLimit
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: "The fleet stage leaves out about 500 summaries or series"
              description: "It has reached a limit of the [metrics] table, so part of the fleet is not watched or not shown."
              runbook_url: docs/alerts.md#kerneltidefleetatlimit
          - exp_labels: {severity: warning, namespace: b}
            exp_annotations:
              summary: "The fleet stage leaves out about 60 summaries or series"
              description: "It has reached a limit of the [metrics] table, so part of the fleet is not watched or not shown."
              runbook_url: docs/alerts.md#kerneltidefleetatlimit
