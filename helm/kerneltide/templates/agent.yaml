{{- $component := "agent" }}
{{- $own := .Values.agent }}
{{- if $own.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "kerneltide.fullname" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list $ (dict "app.kubernetes.io/component" $component)) | nindent 4 }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "kerneltide.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    metadata:
      {{- include "kerneltide.podMetadata" (list $ $component) | nindent 6 }}
    spec:
      {{- include "kerneltide.podSettings" (list $ $component) | nindent 6 }}
      containers:
        - name: {{ $component }}
          {{- include "kerneltide.containerSettings" (list $ $component) | nindent 10 }}
          args:
            {{- include "kerneltide.args" (list $ $component) | nindent 12 }}
            - --watch=/traces
            - --host=$(NODE_NAME)
            - --spool=/spool
            - {{ printf "--spool-limit=%s" $own.spool.limit | quote }}
            {{- with $own.workload }}
            - {{ printf "--workload=%s" . | include "kerneltide.literal" }}
            {{- end }}
            {{- with $own.pathTemplate }}
            - {{ printf "--path-template=%s" . | include "kerneltide.literal" }}
            {{- end }}
            {{- if $own.delete }}
            - --delete
            {{- end }}
            {{- with $own.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "kerneltide.env" $ | nindent 12 }}
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "kerneltide.http" $own | nindent 10 }}
          volumeMounts:
            - {name: traces, mountPath: /traces, readOnly: {{ not $own.delete }}}
            - {name: spool, mountPath: /spool}
            {{- include "kerneltide.volumeMounts" $ | nindent 12 }}
      volumes:
        - name: traces
          hostPath: {path: {{ quote $own.hostPath }}, type: DirectoryOrCreate}
        - name: spool
          {{- if $own.spool.hostPath }}
          # A folder that the kubelet created would belong to root.
          hostPath: {path: {{ quote $own.spool.hostPath }}, type: Directory}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- include "kerneltide.volumes" $ | nindent 8 }}
{{- end }}
