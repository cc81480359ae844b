rule_files: [../../../monitoring/generated/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a kernel pages at once, and resolves at once
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm 7b/a+b",simulated="false"}'
        values: 1x9
      - series: 'kerneltide_finding_ratio{workload="llm 7b/a+b",kind="kernel",name="gemm#1f",op="aten::mm",host="2 hosts",ranks="0-15",since="T",changed="release: v1 -> v2",replay="kerneltide replay X"}'
        values: _ _ 1.25x2 stale
      - series: 'kerneltide_finding_lost_ratio{workload="llm 7b/a+b",kind="kernel",name="gemm#1f",op="aten::mm",host="2 hosts",ranks="0-15",since="T",changed="release: v1 -> v2",replay="kerneltide replay X"}'
        values: _ _ 0.034x2 stale
      - series: 'kerneltide_finding_page{workload="llm 7b/a+b",kind="kernel",name="gemm#1f",op="aten::mm",host="2 hosts",ranks="0-15",since="T",changed="release: v1 -> v2",replay="kerneltide replay X"}'
        values: _ _ 1x2 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: []}
      - eval_time: 2m
        alertname: KerneltideKernelDrift
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm 7b/a+b, simulated: "false", kind: kernel,
              name: "gemm#1f", op: "aten::mm", host: 2 hosts, ranks: 0-15, since: T,
              changed: "release: v1 -> v2", replay: kerneltide replay X}
            exp_annotations:
              summary: "llm 7b/a+b: kernel gemm#1f takes 1.25x its baseline time on 2 hosts (rank 0-15)"
              description: "It costs 3.4% of step time, since T. Operator: aten::mm. Changed then: release: v1 -> v2. To analyse that stretch, run:\nkerneltide replay X"
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm%207b%2Fa%2Bb?kernel=gemm%231f
      - {eval_time: 2m, alertname: KerneltideSlowGpu, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideStraggler, exp_alerts: []}
      - {eval_time: 2m, alertname: KerneltideSmallSlowdown, exp_alerts: []}
      - {eval_time: 5m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a failover with a gap, and then an overlap, is one unbroken alert
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false",instance="a"}'
        values: 1 1 stale _ _ 1 stale
      - series: 'kerneltide_finding_ratio{workload="llm",kind="op",name="aten::mm",since="T",instance="a"}'
        values: 1.5 1.5 stale _ _ 1.5 stale
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="op",name="aten::mm",since="T",instance="a"}'
        values: 0.05 0.05 stale _ _ 0.05 stale
      - series: 'kerneltide_finding_page{workload="llm",kind="op",name="aten::mm",since="T",instance="a"}'
        values: 1 1 stale _ _ 1 stale
      - series: 'kerneltide_workload_info{workload="llm",simulated="false",instance="b"}'
        values: _x4 1x2 stale
      - series: 'kerneltide_finding_ratio{workload="llm",kind="op",name="aten::mm",since="T",instance="b"}'
        values: _x4 1.5x2 stale
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="op",name="aten::mm",since="T",instance="b"}'
        values: _x4 0.05x2 stale
      - series: 'kerneltide_finding_page{workload="llm",kind="op",name="aten::mm",since="T",instance="b"}'
        values: _x4 1x2 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideKernelDrift
        exp_alerts: &operator
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: op, name: "aten::mm", since: T}
            exp_annotations:
              summary: "llm: operator aten::mm takes 1.50x its baseline time"
              description: "It costs 5% of step time, since T."
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm?kernel=aten%3A%3Amm
      - {eval_time: 3m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 5m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 10m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 12m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a restart does not bring back what had resolved
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1 1 1 stale
      - series: 'kerneltide_finding_ratio{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: 1.5 1.5 stale
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: 0.05 0.05 stale
      - series: 'kerneltide_finding_page{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 4m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a finding that is seconds old outlasts a restart too
    interval: 5s
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x11 stale
      - series: 'kerneltide_finding_ratio{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: _x10 1.5 1.5 stale
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: _x10 0.05 0.05 stale
      - series: 'kerneltide_finding_page{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: _x10 1 1 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: *operator}
      - {eval_time: 7m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a slow GPU is named, and simulated data says so
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="true"}'
        values: 1x2
      - series: 'kerneltide_finding_ratio{workload="llm",kind="gpu",name="GPU",host="n1",uuid="GPU-1",ranks="3",since="T",replay="R"}'
        values: 1.08x2
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="gpu",name="GPU",host="n1",uuid="GPU-1",ranks="3",since="T",replay="R"}'
        values: 0.07x2
      - series: 'kerneltide_finding_page{workload="llm",kind="gpu",name="GPU",host="n1",uuid="GPU-1",ranks="3",since="T",replay="R"}'
        values: 1x2
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideSlowGpu
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "true", kind: gpu, name: GPU, host: n1, uuid: GPU-1, ranks: "3", since: T, replay: R}
            exp_annotations:
              summary: "[simulated] llm: GPU-1 on n1 (rank 3) takes 1.08x the expected time for its kernels"
              description: "It costs 7% of step time, since T. To analyse that stretch, run:\nR"
              runbook_url: docs/alerts.md#kerneltideslowgpu
              page_url: http://localhost:9464/#/workload/llm?rank=3
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: []}

  - name: a straggler is a notice until it costs enough to page
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x3
      - series: 'kerneltide_finding_ratio{workload="llm",kind="straggler",name="rank",host="n1",ranks="3",since="T",replay="R"}'
        values: 1.2x3
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="straggler",name="rank",host="n1",ranks="3",since="T",replay="R"}'
        values: 0.005 0.005 0.2 0.2
      - series: 'kerneltide_finding_page{workload="llm",kind="straggler",name="rank",host="n1",ranks="3",since="T",replay="R"}'
        values: 0 0 1 1
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideSmallSlowdown
        exp_alerts:
          - exp_labels: {severity: info, workload: llm, simulated: "false", kind: straggler, name: rank, host: n1, ranks: "3", since: T, replay: R}
            exp_annotations:
              summary: "llm: rank 3 on n1 keeps the others waiting for 0.5% of a step"
              description: "It costs 0.5% of step time, since T. To analyse that stretch, run:\nR"
              runbook_url: docs/alerts.md#kerneltidesmallslowdown
              page_url: http://localhost:9464/#/workload/llm?rank=3
      - {eval_time: 1m, alertname: KerneltideStraggler, exp_alerts: []}
      - eval_time: 2m
        alertname: KerneltideStraggler
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: straggler, name: rank, host: n1, ranks: "3", since: T, replay: R}
            exp_annotations:
              summary: "llm: rank 3 on n1 keeps the others waiting for 20% of a step"
              description: "It costs 20% of step time, since T. To analyse that stretch, run:\nR"
              runbook_url: docs/alerts.md#kerneltidestraggler
              page_url: http://localhost:9464/#/workload/llm?rank=3
      - {eval_time: 2m, alertname: KerneltideSmallSlowdown, exp_alerts: []}

  - name: each notice has the words and the cost of its own finding
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x2
      - series: 'kerneltide_finding_ratio{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: 1.5x2
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: 0.002x2
      - series: 'kerneltide_finding_page{workload="llm",kind="op",name="aten::mm",since="T"}'
        values: 0x2
      - series: 'kerneltide_finding_ratio{workload="llm",kind="gpu",name="GPU",since="T"}'
        values: 1.06x2
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="gpu",name="GPU",since="T"}'
        values: 0.009x2
      - series: 'kerneltide_finding_page{workload="llm",kind="gpu",name="GPU",since="T"}'
        values: 0x2
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideSmallSlowdown
        exp_alerts:
          - exp_labels: {severity: info, workload: llm, simulated: "false", kind: op, name: "aten::mm", since: T}
            exp_annotations:
              summary: "llm: operator aten::mm takes 1.50x its baseline time"
              description: "It costs 0.2% of step time, since T."
              runbook_url: docs/alerts.md#kerneltidesmallslowdown
              page_url: http://localhost:9464/#/workload/llm?kernel=aten%3A%3Amm
          - exp_labels: {severity: info, workload: llm, simulated: "false", kind: gpu, name: GPU, since: T}
            exp_annotations:
              summary: "llm: a GPU takes 1.06x the expected time for its kernels"
              description: "It costs 0.9% of step time, since T."
              runbook_url: docs/alerts.md#kerneltidesmallslowdown
              page_url: http://localhost:9464/#/workload/llm
      - {eval_time: 1m, alertname: KerneltideKernelDrift, exp_alerts: []}
      - {eval_time: 1m, alertname: KerneltideSlowGpu, exp_alerts: []}

  - name: a link has the id, and several GPUs or ranks are spoken of as several
    interval: 1m
    input_series:
      - series: 'kerneltide_workload_info{workload="llm",simulated="false"}'
        values: 1x2
      - series: 'kerneltide_finding_ratio{workload="llm",kind="gpu",name="every kernel on many GPUs",ranks="0-7",since="T",id="a1"}'
        values: 1.3x2
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="gpu",name="every kernel on many GPUs",ranks="0-7",since="T",id="a1"}'
        values: 0.2x2
      - series: 'kerneltide_finding_page{workload="llm",kind="gpu",name="every kernel on many GPUs",ranks="0-7",since="T",id="a1"}'
        values: 1x2
      - series: 'kerneltide_finding_ratio{workload="llm",kind="straggler",name="ranks 4-7",ranks="4-7",since="T",id="b2"}'
        values: 1.3x2
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="straggler",name="ranks 4-7",ranks="4-7",since="T",id="b2"}'
        values: 0.2x2
      - series: 'kerneltide_finding_page{workload="llm",kind="straggler",name="ranks 4-7",ranks="4-7",since="T",id="b2"}'
        values: 1x2
      - series: 'kerneltide_finding_ratio{workload="llm",kind="op",name="every operator",ranks="0",since="T",id="c3"}'
        values: 1.3x2
      - series: 'kerneltide_finding_lost_ratio{workload="llm",kind="op",name="every operator",ranks="0",since="T",id="c3"}'
        values: 0.2x2
      - series: 'kerneltide_finding_page{workload="llm",kind="op",name="every operator",ranks="0",since="T",id="c3"}'
        values: 1x2
    alert_rule_test:
      - eval_time: 1m
        alertname: KerneltideSlowGpu
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: gpu, name: every kernel on many GPUs, ranks: "0-7", since: T, id: a1}
            exp_annotations:
              summary: "llm: all kernels take 1.30x their expected time on several GPUs (rank 0-7)"
              description: "It costs 20% of step time, since T."
              runbook_url: docs/alerts.md#kerneltideslowgpu
              page_url: http://localhost:9464/#/workload/llm?alert=a1&rank=0-7
      - eval_time: 1m
        alertname: KerneltideStraggler
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: straggler, name: ranks 4-7, ranks: "4-7", since: T, id: b2}
            exp_annotations:
              summary: "llm: ranks 4-7 keep the others waiting for 20% of a step"
              description: "It costs 20% of step time, since T."
              runbook_url: docs/alerts.md#kerneltidestraggler
              page_url: http://localhost:9464/#/workload/llm?alert=b2&rank=4-7
      - eval_time: 1m
        alertname: KerneltideKernelDrift
        exp_alerts:
          - exp_labels: {severity: critical, workload: llm, simulated: "false", kind: op, name: every operator, ranks: "0", since: T, id: c3}
            exp_annotations:
              summary: "llm: every operator takes 1.30x its baseline time (rank 0)"
              description: "It costs 20% of step time, since T."
              runbook_url: docs/alerts.md#kerneltidekerneldrift
              page_url: http://localhost:9464/#/workload/llm?alert=c3&kernel=every%20operator
