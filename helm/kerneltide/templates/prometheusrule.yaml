{{- if .Values.prometheusRule.enabled }}
{{- $groups := (.Files.Get "files/prometheus/recording.yaml" | fromYaml).groups }}
{{- if not .Values.grafana.alerts.enabled }}
{{- $groups = concat $groups (include "kerneltide.linkedFile" (list . "files/prometheus/alerts.yaml") | fromYaml).groups }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kerneltide.fullname" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
