apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kerneltide.fullname" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list .) | nindent 4 }}
data:
  kerneltide.toml: |
    {{- include "kerneltide.toml" . | trim | nindent 4 }}
