rule_files: [../../../monitoring/generated/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a kernel alerts at once, says where it is now under the same labels, and resolves at once
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm 7b/a+b",simulated="false"}'
        values: 1x9
      - series: 'kerneltide_incident_page{workload="llm 7b/a+b",kind="kernel",name="gemm#1f",op="aten::mm",host="7 hosts",ranks="0-55",since="T",changed="release: v1 -> v2",replay="kerneltide replay X",id="a1"}'
        values: _ _ 1x2 stale
      - series: 'kerneltide_incident_lost_ratio{workload="llm 7b/a+b",kind="kernel",id="a1"}'
        values: _ _ 0.03x2 stale
      - series: 'kerneltide_finding_page{workload="llm 7b/a+b",kind="kernel",name="gemm#1f",id="a1"}'
        values: _ _ 1x2 stale
      - series: 'kerneltide_finding_page{workload="llm 7b/a+b",kind="kernel",name="other",id="b2"}'
        values: _ _ 0x2 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm 7b/a+b",id="a1",summary="on 56 GPUs",detail="It costs 3%."}'
        values: _ _ 120 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm 7b/a+b",id="a1",summary="on 906 GPUs",detail="It costs {{ 4% }}."}'
        values: _ _ _ 180 240 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: []}
      - eval_time: 2m
        alertname: KerneltideKernelDrift
        exp_alerts:
          - exp_labels: &kernel {severity: critical, workload: llm 7b/a+b, simulated: "false", kind: kernel,
              name: "gemm#1f", op: "aten::mm", since: T, changed: "release: v1 -> v2", replay: kerneltide replay X, id: a1}
            exp_annotations:
              summary: on 56 GPUs
              description: "It costs 3%. To analyse that stretch, run:\nkerneltide replay X"
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm%207b%2Fa%2Bb?alert=a1&kernel=gemm%231f
      - eval_time: 3m
        alertname: KerneltideKernelDrift
        exp_alerts:
          - exp_labels: *kernel
            exp_annotations:
              summary: on 906 GPUs
              description: "It costs {{ 4% }}. To analyse that stretch, run:\nkerneltide replay X"
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm%207b%2Fa%2Bb?alert=a1&kernel=gemm%231f
      - {eval_time: 2m, alertname: KerneltideSlowSteps, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideStall, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideHang, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideCrash, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideMemoryGrowth, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideSlowGpu, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideStraggler, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideSmallSlowdown, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideJobNotice, exp_alerts: []}
      - {eval_time: 5m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a failover with a gap, and then an overlap, is one unbroken alert
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false",instance="a"}'
        values: 1 1 stale _ _ 1 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="op",name="aten::mm",id="a1",instance="a"}'
        values: 1 1 stale _ _ 1 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="S",detail="D",instance="a"}'
        values: 1 60 stale _ _ 300 stale
      - series: 'kerneltide_workload_info{workload="llm",simulated="false",instance="b"}'
        values: _x4 1x2 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="op",name="aten::mm",id="a1",instance="b"}'
        values: _x4 1x2 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="S",detail="D",instance="b"}'
        values: _x4 240+60x2 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideKernelDrift
        exp_alerts: &operator
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: op, name: "aten::mm", id: a1}
            exp_annotations:
              summary: S
              description: D
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm?alert=a1&kernel=aten%3A%3Amm
      - {eval_time: 3m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 5m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 10m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 12m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a restart does not bring back what had resolved
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1 1 1 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="op",name="aten::mm",id="a1"}'
        values: 1 1 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="S",detail="D"}'
        values: 1 60 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 4m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: an incident that is seconds old outlasts a restart too
    interval: 5s
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x11 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="op",name="aten::mm",id="a1"}'
        values: _x10 1 1 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="S",detail="D"}'
        values: _x10 50 55 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 7m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a slow GPU keeps its host and UUID, and simulated data says so
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="true"}'
        values: 1x2
      - series: 'kerneltide_incident_page{workload="llm",kind="gpu",name="GPU",host="n1",uuid="GPU-1",ranks="3",id="a1"}'
        values: 1x2
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="S",detail="D"}'
        values: 1+60x2
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideSlowGpu
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "true", kind: gpu, name: GPU, host: n1, uuid: GPU-1, ranks: "3", id: a1}
            exp_annotations:
              summary: "[simulated] S"
              description: D
              runbook_url: docs/alerts.md#kerneltideslowgpu
              page_url: http://localhost:9464/#/workload/llm?alert=a1&rank=3
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a straggler is a notice until it costs enough to be critical
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x3
      - series: 'kerneltide_incident_page{workload="llm",kind="straggler",ranks="3",id="a1"}'
        values: 0 0 1 1
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="S",detail="D"}'
        values: 1+60x3
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideSmallSlowdown
        exp_alerts:
          - exp_labels: {severity: info, workload: llm, simulated: "false", kind: straggler, ranks: "3", id: a1}
            exp_annotations:
              summary: S
              description: D
              runbook_url: docs/alerts.md#kerneltidesmallslowdown
              page_url: http://localhost:9464/#/workload/llm?alert=a1&rank=3
      - {eval_time: 1m, alertname: KerneltideStraggler, exp_alerts: []}
      - {eval_time: 1m, alertname: KerneltideJobNotice, exp_alerts: []}
      - eval_time: 2m
        alertname: KerneltideStraggler
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: straggler, ranks: "3", id: a1}
            exp_annotations:
              summary: S
              description: D
              runbook_url: docs/alerts.md#kerneltidestraggler
              page_url: http://localhost:9464/#/workload/llm?alert=a1&rank=3
      - {eval_time: 2m, alertname: KerneltideSmallSlowdown, exp_alerts: []}

  - name: slower steps are held back, then critical, and the kernel that explains them adds no alert
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x6
      - series: 'kerneltide_incident_lost_ratio{workload="llm",kind="step",id="a1"}'
        values: 0.2x4 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="step",replay="R",id="a1"}'
        values: _ _ 1x2 stale
      - series: 'kerneltide_finding_page{workload="llm",kind="step",id="a1"}'
        values: 0 0 1 0 0 stale
      - series: 'kerneltide_finding_page{workload="llm",kind="kernel",id="b2"}'
        values: _ _ _ 1 1 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="a1",summary="llm: steps take 1.31× as long.",detail="D"}'
        values: 1+60x4 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideSmallSlowdown, exp_alerts: []}
      - {eval_time: 1m, alertname: KerneltideSlowSteps, exp_alerts: []}
      - eval_time: 2m
        alertname: KerneltideSlowSteps
        exp_alerts: &steps
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: step, replay: R, id: a1}
            exp_annotations:
              summary: "llm: steps take 1.31× as long."
              description: "D To analyse that stretch, run:\nR"
              runbook_url: docs/alerts.md#kerneltideslowsteps
              page_url: http://localhost:9464/#/workload/llm?alert=a1
      - {eval_time: 4m, alertname: KerneltideSlowSteps, exp_alerts: *steps}
      - {eval_time: 4m, alertname: KerneltideKernelDrift, exp_alerts: []}
      - {eval_time: 4m, alertname: KerneltideSmallSlowdown, exp_alerts: []}
      - {eval_time: 5m, alertname: KerneltideSlowSteps, exp_alerts: []}
      - {eval_time: 5m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a stall, a hang, a crash and a leak each have their own alert and text, and resolve at once
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x4
      - series: 'kerneltide_incident_page{workload="llm",kind="stall",id="s"}'
        values: 1 1 1 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="hang",replay="R",id="h"}'
        values: 1 1 1 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="crash",id="c"}'
        values: 1 1 1 stale
      - series: 'kerneltide_incident_page{workload="llm",kind="memory",id="m"}'
        values: 0 0 1 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="s",summary="stalls",detail="Ds"}'
        values: 1+60x2 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="h",summary="hangs",detail="Dh"}'
        values: 1+60x2 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="c",summary="crashed",detail="Dc"}'
        values: 1+60x2 stale
      - series: 'kerneltide_incident_text_timestamp_seconds{workload="llm",id="m",summary="leaks",detail="Dm"}'
        values: 1+60x2 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: KerneltideStall
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: stall, id: s}
            exp_annotations: {summary: stalls, description: Ds, runbook_url: "docs/alerts.md#kerneltidestall",
              page_url: "http://localhost:9464/#/workload/llm?alert=s"}
      - eval_time: 0m
        alertname: KerneltideHang
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: hang, replay: R, id: h}
            exp_annotations: {summary: hangs, description: Dh, runbook_url: "docs/alerts.md#kerneltidehang",
              page_url: "http://localhost:9464/#/workload/llm?alert=h"}
      - eval_time: 0m
        alertname: KerneltideCrash
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: crash, id: c}
            exp_annotations: {summary: crashed, description: Dc, runbook_url: "docs/alerts.md#kerneltidecrash",
              page_url: "http://localhost:9464/#/workload/llm?alert=c"}
      - eval_time: 1m
        alertname: KerneltideJobNotice
        exp_alerts:
          - exp_labels: {severity: info, workload: llm, simulated: "false", kind: memory, id: m}
            exp_annotations: {summary: leaks, description: Dm, runbook_url: "docs/alerts.md#kerneltidejobnotice",
              page_url: "http://localhost:9464/#/workload/llm?alert=m"}
      - {eval_time: 1m, alertname: KerneltideSmallSlowdown, exp_alerts: []}
      - {eval_time: 1m, alertname: KerneltideMemoryGrowth, exp_alerts: []}
      - eval_time: 2m
        alertname: KerneltideMemoryGrowth
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: memory, id: m}
            exp_annotations: {summary: leaks, description: Dm, runbook_url: "docs/alerts.md#kerneltidememorygrowth",
              page_url: "http://localhost:9464/#/workload/llm?alert=m"}
      - {eval_time: 2m, alertname: KerneltideJobNotice, exp_alerts: []}
      - {eval_time: 3m, alertname: KerneltideStall, exp_alerts: []}
      - {eval_time: 3m, alertname: KerneltideHang, exp_alerts: []}
      - {eval_time: 3m, alertname: KerneltideCrash, exp_alerts: []}
      - {eval_time: 3m, alertname: KerneltideMemoryGrowth, exp_alerts: []}

  - name: the findings of a simulator of the first release still alert
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x3
      - series: 'kerneltide_finding_page{workload="llm",kind="kernel",name="gemm",host="2 hosts",ranks="0-15",since="T",replay="R"}'
        values: 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideKernelDrift
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: kernel, name: gemm, host: 2 hosts, ranks: 0-15, since: T, replay: R}
            exp_annotations:
              summary: "llm: gemm is slow on 2 hosts"
              description: "Since T. To analyse that stretch, run:\nR"
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm?kernel=gemm
      - {eval_time: 2m, alertname: KerneltideKernelDrift, exp_alerts: []}
