{{- range $component := list "linker" "simulator" "agent" }}
{{- $own := get $.Values $component }}
{{- if or (ne $component "agent") $own.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kerneltide.fullname" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list $ (dict "app.kubernetes.io/component" $component)) | nindent 4 }}
spec:
  {{- if eq $component "agent" }}
  # Only for Prometheus to find the pods.
  clusterIP: None
  {{- end }}
  selector:
    {{- include "kerneltide.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  ports:
    - {name: http, port: {{ $own.port }}, targetPort: http}
{{- end }}
{{- end }}
