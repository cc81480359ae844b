# Written by `python -m monitoring`. Change the source in monitoring/, not this file.
apiVersion: 1
groups:
- orgId: 1
  name: kerneltide-urgent
  folder: kerneltide
  interval: 10s
  rules:
  - uid: KerneltideSlowSteps
    title: KerneltideSlowSteps
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltideslowsteps
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - uid: KerneltideStall
    title: KerneltideStall
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidestall
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - uid: KerneltideHang
    title: KerneltideHang
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidehang
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - uid: KerneltideCrash
    title: KerneltideCrash
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidecrash
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
- orgId: 1
  name: kerneltide
  folder: kerneltide
  interval: 1m
  rules:
  - uid: KerneltideMemoryGrowth
    title: KerneltideMemoryGrowth
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidememorygrowth
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - uid: KerneltideKernelDrift
    title: KerneltideKernelDrift
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidekerneldrift
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}kernel={{ .Labels.name | urlquery | reReplaceAll "[+]" "%20" }}
  - uid: KerneltideSlowGpu
    title: KerneltideSlowGpu
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltideslowgpu
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ if .Labels.ranks }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}rank={{ .Labels.ranks | urlquery | reReplaceAll "[+]" "%20" }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}
  - uid: KerneltideStraggler
    title: KerneltideStraggler
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidestraggler
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ if .Labels.ranks }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}rank={{ .Labels.ranks | urlquery | reReplaceAll "[+]" "%20" }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}
  - uid: KerneltideSmallSlowdown
    title: KerneltideSmallSlowdown
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: info
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: |-
        {{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}{{ with .Labels.replay }} To analyse that stretch, run:
        {{ . }}{{ end }}
      runbook_url: docs/alerts.md#kerneltidesmallslowdown
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ if match "^(kernel|op)" .Labels.kind }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}kernel={{ .Labels.name | urlquery | reReplaceAll "[+]" "%20" }}{{ else if match "^(gpu|straggler)" .Labels.kind }}{{ if .Labels.ranks }}?{{ with .Labels.id }}alert={{ . }}&{{ end }}rank={{ .Labels.ranks | urlquery | reReplaceAll "[+]" "%20" }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}{{ else }}{{ with .Labels.id }}?alert={{ . }}{{ end }}{{ end }}
  - uid: KerneltideJobNotice
    title: KerneltideJobNotice
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: text_query
      datasourceUid: prometheus
      model:
        refId: text_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
          * on (cluster, namespace, workload, id) group_left (summary, detail) topk by (cluster, namespace, workload, id) (1, last_over_time(kerneltide_incident_text_timestamp_seconds[5m]))
          or ignoring (summary, detail) ((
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
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m])))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: text
      datasourceUid: __expr__
      model:
        refId: text
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: text_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: info
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ with .Values.text.Labels.summary }}{{ . }}{{ else }}{{ .Labels.workload }}: {{ .Labels.name }} is slow{{ with .Labels.host }} on {{ . }}{{ end }}{{ end }}'
      description: '{{ with .Values.text.Labels.detail }}{{ . }}{{ else }}Since {{ .Labels.since }}.{{ end }}'
      runbook_url: docs/alerts.md#kerneltidejobnotice
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}{{ with .Labels.id }}?alert={{ . }}{{ end }}
  - uid: KerneltideWorkloadSilent
    title: KerneltideWorkloadSilent
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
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
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ .Labels.workload }}: nothing has arrived for {{ .Values.value.Value | humanizeDuration }}'
      description: Its agents did not say that it had ended. Its nodes are down, or their agents have stopped or cannot reach Kafka.
      runbook_url: docs/alerts.md#kerneltideworkloadsilent
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}
  - uid: KerneltideWorkloadNotJudged
    title: KerneltideWorkloadNotJudged
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          (
          max by (cluster, namespace, workload, reason) (kerneltide_workload_unjudged_captures) >= 3
          )
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 20m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ .Labels.workload }}: the last {{ .Values.value.Value | printf "%.0f" }} captures were not judged: {{ .Labels.reason }}'
      description: They are counted, but not compared with a baseline, so a slower kernel would raise no alert.
      runbook_url: docs/alerts.md#kerneltideworkloadnotjudged
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}
  - uid: KerneltideWorkloadEventLoss
    title: KerneltideWorkloadEventLoss
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          (
          sum by (cluster, namespace, workload) ((kerneltide_lost_events_total{side="gpu"} unless last_over_time(kerneltide_lost_events_total{side="gpu"}[1h] offset 1h)) or increase(kerneltide_lost_events_total{side="gpu"}[1h]))
          / sum by (cluster, namespace, workload) ((kerneltide_gpu_events_total unless last_over_time(kerneltide_gpu_events_total[1h] offset 1h)) or increase(kerneltide_gpu_events_total[1h]))
          > 0.01
          )
          * on (cluster, namespace, workload) group_left (simulated, team, project, owner) topk by (cluster, namespace, workload) (1, last_over_time(kerneltide_workload_info[5m]))
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: '{{ if eq .Labels.simulated "true" }}[simulated] {{ end }}{{ .Labels.workload }}: {{ .Values.value.Value | humanizePercentage }} of the last hour''s GPU events were lost'
      description: Its totals are too low. kerneltide_lost_events_total has the reasons.
      runbook_url: docs/alerts.md#kerneltideworkloadeventloss
      page_url: http://localhost:9464/#/workload/{{ .Labels.workload | urlquery | reReplaceAll "[+]" "%20" }}
  - uid: KerneltidePipelineEventLoss
    title: KerneltidePipelineEventLoss
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: sum by (cluster, namespace, stage, reason, unit) (increase(kerneltide_stage_lost_total{reason!="late"}[30m])) > 0
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: 'The {{ .Labels.stage }} stage lost about {{ .Values.value.Value | printf "%.0f" }} {{ .Labels.unit }} in 30 minutes: {{ .Labels.reason }}'
      description: What was lost is missing from every total and from drift detection.
      runbook_url: docs/alerts.md#kerneltidepipelineeventloss
  - uid: KerneltidePipelineLag
    title: KerneltidePipelineLag
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: max by (cluster, namespace, stage) (kerneltide_stage_delay_seconds) > 300
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: The {{ .Labels.stage }} stage is {{ .Values.value.Value | humanizeDuration }} behind
      description: Every alert about a workload comes at least that much later.
      runbook_url: docs/alerts.md#kerneltidepipelinelag
  - uid: KerneltidePipelineDown
    title: KerneltidePipelineDown
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          (group by (cluster, namespace, stage) (last_over_time(kerneltide_stage_ready[1d]))
            unless on (cluster, namespace, stage) (kerneltide_stage_ready * sgn(kerneltide_stage_partitions)) == 1)
          or absent_over_time(kerneltide_stage_ready{stage="linker"}[1d])
          or absent_over_time(kerneltide_stage_ready{stage="simulate"}[1d])
          or absent_over_time(kerneltide_stage_ready{stage="fleet"}[1d])
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: No process of the {{ .Labels.stage }} stage is working
      description: No slowdown can be detected until one is. Captures wait in the log.
      runbook_url: docs/alerts.md#kerneltidepipelinedown
  - uid: KerneltideFleetAtLimit
    title: KerneltideFleetAtLimit
    condition: firing
    data:
    - refId: value_query
      datasourceUid: prometheus
      model:
        refId: value_query
        datasource:
          type: prometheus
          uid: prometheus
        expr: |-
          sum by (cluster, namespace) (increase(kerneltide_fleet_summaries_total{outcome="over_limit"}[30m])) > 0
          or sum by (cluster, namespace) (kerneltide_fleet_omitted_series) > 0
        instant: true
        range: false
      relativeTimeRange:
        from: 600
        to: 0
    - refId: value
      datasourceUid: __expr__
      model:
        refId: value
        datasource:
          type: __expr__
          uid: __expr__
        type: reduce
        reducer: last
        expression: value_query
    - refId: firing
      datasourceUid: __expr__
      model:
        refId: firing
        datasource:
          type: __expr__
          uid: __expr__
        type: threshold
        expression: value
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 15m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: The fleet stage leaves out about {{ .Values.value.Value | printf "%.0f" }} summaries or series
      description: It has reached a limit of the [metrics] table, so part of the fleet is not watched or not shown.
      runbook_url: docs/alerts.md#kerneltidefleetatlimit
