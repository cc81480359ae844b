{{- range $component := list "linker" "simulator" }}
{{- $own := get $.Values $component }}
{{- if $own.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kerneltide.fullname" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list $ (dict "app.kubernetes.io/component" $component)) | nindent 4 }}
spec:
  maxUnavailable: {{ $own.disruptionBudget.maxUnavailable }}
  {{- if semverCompare ">=1.27.0-0" $.Capabilities.KubeVersion.Version }}
  # No pod is ready while Kafka is down, and that must not block the draining of nodes.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "kerneltide.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
{{- end }}
{{- end }}
