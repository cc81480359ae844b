{{- range $component := list "linker" "simulator" }}
{{- $own := get $.Values $component }}
{{- $scaling := $own.autoscaling }}
{{- if $scaling.enabled }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas" $component) }}
{{- end }}
{{- if gt (int $scaling.maxReplicas) (int $.Values.kafka.partitions) }}
{{- fail (printf "%s.autoscaling.maxReplicas is above kafka.partitions, and a replica without a partition does nothing" $component) }}
{{- end }}
{{- $service := printf "%s-%s" (include "kerneltide.fullname" $) $component }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "kerneltide.fullname" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list $ (dict "app.kubernetes.io/component" $component)) | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ $service }}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Its own name would be this object's with a prefix, which can be too long.
      name: {{ $service }}
      # Captures come in bursts, and every change of replicas is a rebalance.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 120}
        scaleDown: {stabilizationWindowSeconds: 1800}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs keda.prometheusUrl" $.Values.keda.prometheusUrl | quote }}
        query: sum(kerneltide_stage_lag_messages{namespace="{{ $.Release.Namespace }}", service="{{ $service }}"})
        threshold: {{ int $scaling.lagMessagesPerReplica | quote }}
{{- end }}
{{- end }}
