# Written by `python -m monitoring`. Change the source in monitoring/, not this file.
groups:
- name: kerneltide.urgent
  interval: 5s
  rules:
  - alert: KerneltideSlowSteps
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"step"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"step"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"step"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"step"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"step"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"step"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltideslowsteps
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - alert: KerneltideStall
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"stall"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"stall"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"stall"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"stall"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"stall"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"stall"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidestall
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - alert: KerneltideHang
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"hang"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"hang"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"hang"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"hang"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"hang"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"hang"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidehang
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - alert: KerneltideCrash
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"crash"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"crash"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"crash"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"crash"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"crash"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"crash"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidecrash
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
- name: kerneltide.alerts
  rules:
  - alert: KerneltideMemoryGrowth
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"memory"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"memory"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"memory"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"memory"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"memory"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"memory"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidememorygrowth
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - alert: KerneltideKernelDrift
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"kernel|op"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"kernel|op"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"kernel|op"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"kernel|op"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"kernel|op"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"kernel|op"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidekerneldrift
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}kernel={{ .Labels.name | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: KerneltideSlowGpu
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"gpu"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"gpu"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"gpu"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"gpu"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"gpu"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"gpu"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltideslowgpu
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ if .Labels.ranks }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}rank={{ .Labels.ranks | urlquery | reReplaceAll "[+]" "%20" }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}
  - alert: KerneltideStraggler
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"straggler"} == 1
        or (
          last_over_time(kerneltide_incident_page{kind=~"straggler"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"straggler"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"straggler"} == 1
        or (
          last_over_time(kerneltide_finding_page{kind=~"straggler"}[5m]) == 1
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"straggler"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidestraggler
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ if .Labels.ranks }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}rank={{ .Labels.ranks | urlquery | reReplaceAll "[+]" "%20" }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}
  - alert: KerneltideSmallSlowdown
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind!~"hang|crash|memory"} == 0
        or (
          last_over_time(kerneltide_incident_page{kind!~"hang|crash|memory"}[5m]) == 0
          unless max_over_time(timestamp(kerneltide_incident_page{kind!~"hang|crash|memory"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind!~"hang|crash|memory"} == 0
        or (
          last_over_time(kerneltide_finding_page{kind!~"hang|crash|memory"}[5m]) == 0
          unless max_over_time(timestamp(kerneltide_finding_page{kind!~"hang|crash|memory"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: info
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidesmallslowdown
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ if match "^(kernel|op)" .Labels.kind }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}kernel={{ .Labels.name | urlquery | reReplaceAll "[+]" "%20" }}{{ else if match "^(gpu|straggler)" .Labels.kind }}{{ if .Labels.ranks }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}rank={{ .Labels.ranks | urlquery | reReplaceAll "[+]" "%20" }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}
  - alert: KerneltideJobNotice
    expr: |-
      (
      label_replace(label_replace(group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_incident_page{kind=~"hang|crash|memory"} == 0
        or (
          last_over_time(kerneltide_incident_page{kind=~"hang|crash|memory"}[5m]) == 0
          unless max_over_time(timestamp(kerneltide_incident_page{kind=~"hang|crash|memory"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      ), "ranks", "", "host", "[0-9]+ hosts"), "host", "", "host", "[0-9]+ hosts")
      or (group by (cluster, namespace, workload, kind, name, op, host, uuid, ranks, since, changed, replay, id) (
        kerneltide_finding_page{kind=~"hang|crash|memory"} == 0
        or (
          last_over_time(kerneltide_finding_page{kind=~"hang|crash|memory"}[5m]) == 0
          unless max_over_time(timestamp(kerneltide_finding_page{kind=~"hang|crash|memory"})[5m:15s])
            < on (cluster, namespace, workload) group_left ()
            max by (cluster, namespace, workload) (max_over_time(timestamp(kerneltide_workload_info)[5m:15s]))
          unless on (cluster, namespace, workload) kerneltide_workload_info
        )
      )
      unless on (cluster, namespace, workload) last_over_time(kerneltide_incident_lost_ratio[5m]))
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 0s
    labels:
      severity: info
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "summary" }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with printf "topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds{cluster=%q,namespace=%q,workload=%q,id=%q}[5m]))" .Labels.cluster .Labels.namespace .Labels.workload .Labels.id | query }}{{ . | first | label "detail" }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidejobnotice
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - alert: KerneltideWorkloadSilent
    expr: |-
      (
      time() - (max by (cluster, namespace, workload) (kerneltide_workload_last_report_timestamp_seconds)
      or max by (cluster, namespace, workload) (last_over_time(kerneltide_workload_last_report_timestamp_seconds[5m])))
      > 600 + 3 * (max by (cluster, namespace, workload) (kerneltide_workload_capture_interval_seconds)
      or max by (cluster, namespace, workload) (last_over_time(kerneltide_workload_capture_interval_seconds[5m])))
      and (min by (cluster, namespace, workload) (kerneltide_workload_ongoing)
      or min by (cluster, namespace, workload) (last_over_time(kerneltide_workload_ongoing[5m]))) == 1
      unless on (cluster, namespace, workload) kerneltide_incident_page{kind=~"hang|crash"} == 1
      unless on (cluster, namespace) kerneltide_stage_delay_seconds > 300
      unless on (cluster, namespace) sum by (cluster, namespace) (
        max by (cluster, namespace, stage) (kerneltide_stage_ready * sgn(kerneltide_stage_partitions))
      ) < 3
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ .Labels.workload }}: nothing has arrived for {{ .Value | humanizeDuration }}'
      description: Its agents did not say that it had ended. Its nodes are down, or their agents have stopped or cannot reach Kafka.
      runbook_url: docs/alerts.md#kerneltideworkloadsilent
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: KerneltideWorkloadNotJudged
    expr: |-
      (
      max by (cluster, namespace, workload, reason) (kerneltide_workload_unjudged_captures) >= 3
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ .Labels.workload }}: the last {{ .Value | printf "%.0f" }} captures were not judged: {{ .Labels.reason }}'
      description: They are counted, but not compared with a baseline, so a slower kernel would raise no alert.
      runbook_url: docs/alerts.md#kerneltideworkloadnotjudged
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: KerneltideWorkloadEventLoss
    expr: |-
      (
      sum by (cluster, namespace, workload) ((kerneltide_lost_events_total{side="gpu"} unless last_over_time(kerneltide_lost_events_total{side="gpu"}[1h] offset 1h)) or increase(kerneltide_lost_events_total{side="gpu"}[1h]))
      / sum by (cluster, namespace, workload) ((kerneltide_gpu_events_total unless last_over_time(kerneltide_gpu_events_total[1h] offset 1h)) or increase(kerneltide_gpu_events_total[1h]))
      > 0.01
      )
      * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ .Labels.workload }}: {{ .Value | humanizePercentage }} of the last hour''s GPU events were lost'
      description: Its totals are too low. kerneltide_lost_events_total has the reasons.
      runbook_url: docs/alerts.md#kerneltideworkloadeventloss
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: KerneltidePipelineEventLoss
    expr: sum by (cluster, namespace, stage, reason, unit) (increase(kerneltide_stage_lost_total{reason!="late"}[30m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: 'The {{ .Labels.stage }} stage lost about {{ .Value | printf "%.0f" }} {{ .Labels.unit }} in 30 minutes: {{ .Labels.reason }}'
      description: What was lost is missing from every total and from drift detection.
      runbook_url: docs/alerts.md#kerneltidepipelineeventloss
  - alert: KerneltidePipelineLag
    expr: max by (cluster, namespace, stage) (kerneltide_stage_delay_seconds) > 300
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: The {{ .Labels.stage }} stage is {{ .Value | humanizeDuration }} behind
      description: Every alert about a workload comes at least that much later.
      runbook_url: docs/alerts.md#kerneltidepipelinelag
  - alert: KerneltidePipelineDown
    expr: |-
      (group by (cluster, namespace, stage) (last_over_time(kerneltide_stage_ready[1d]))
        unless on (cluster, namespace, stage) (kerneltide_stage_ready * sgn(kerneltide_stage_partitions)) == 1)
      or absent_over_time(kerneltide_stage_ready{stage="linker"}[1d])
      or absent_over_time(kerneltide_stage_ready{stage="simulate"}[1d])
      or absent_over_time(kerneltide_stage_ready{stage="fleet"}[1d])
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: No process of the {{ .Labels.stage }} stage is working
      description: No slowdown can be detected until one is. Captures wait in the log.
      runbook_url: docs/alerts.md#kerneltidepipelinedown
  - alert: KerneltideFleetAtLimit
    expr: |-
      sum by (cluster, namespace) (increase(kerneltide_fleet_summaries_total{outcome="over_limit"}[30m])) > 0
      or sum by (cluster, namespace) (kerneltide_fleet_omitted_series) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The fleet stage leaves out about {{ .Value | printf "%.0f" }} summaries or series
      description: It has reached a limit of the [metrics] table, so part of the fleet is not watched or not shown.
      runbook_url: docs/alerts.md#kerneltidefleetatlimit
