{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
{{- if and .Values.serviceMonitor.enabled (not $policy.prometheus) }}
{{- fail "networkPolicy.prometheus must name your Prometheus, or it could not scrape the pods" }}
{{- end }}
{{- range $component := list "linker" "simulator" "agent" }}
{{- $own := get $.Values $component }}
{{- if or (ne $component "agent") $own.enabled }}
{{- $peers := $policy.prometheus | default list }}
{{- if eq $component "simulator" }}
{{- $peers = concat $peers ($policy.page | default list) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "kerneltide.fullname" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list $ (dict "app.kubernetes.io/component" $component)) | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kerneltide.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  policyTypes: [Ingress]
  {{- /* A rule without peers would let everyone in. */}}
  {{- with $peers }}
  ingress:
    - ports:
        - {protocol: TCP, port: {{ $own.port }}}
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
