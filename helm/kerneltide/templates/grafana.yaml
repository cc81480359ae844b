{{- $grafana := .Values.grafana }}
{{- $namespace := $grafana.namespace | default .Release.Namespace }}
{{- if $grafana.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kerneltide.fullname" . }}-dashboards
  namespace: {{ quote $namespace }}
  labels:
    {{- include "kerneltide.labels" (list . $grafana.dashboards.labels) | nindent 4 }}
  {{- with $grafana.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- range $path, $_ := .Files.Glob "files/grafana/dashboards/*.json" }}
  {{ base $path }}: |
    {{- include "kerneltide.linkedFile" (list $ $path) | trim | nindent 4 }}
  {{- end }}
{{- end }}
{{- if $grafana.alerts.enabled }}
{{- $alerts := include "kerneltide.linkedFile" (list . "files/grafana/alerts.yaml") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kerneltide.fullname" . }}-alerts
  namespace: {{ quote $namespace }}
  labels:
    {{- include "kerneltide.labels" (list . $grafana.alerts.labels) | nindent 4 }}
data:
  kerneltide-alerts.yaml: |
    {{- regexReplaceAll "(datasourceUid|uid): prometheus\n" $alerts (printf "${1}: %q\n" $grafana.alerts.datasourceUid) | trim | nindent 4 }}
{{- end }}
