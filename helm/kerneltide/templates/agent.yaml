{{- $component := "agent" }}
{{- $own := .Values.agent }}
{{- $jobs := $own.jobs | default dict }}
{{- if and $jobs.enabled (not $own.enabled) }}
{{- fail "agent.jobs.enabled needs agent.enabled" }}
{{- end }}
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
      {{- if $jobs.enabled }}
      hostPID: {{ $jobs.hostPID | default false }}
      initContainers:
        # The kubelet makes the folder as root, and gives its mode to each pod's folder in it.
        - name: open-folder
          image: {{ include "kerneltide.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [chmod, "0777", /jobs]
          securityContext:
            {{- mergeOverwrite (deepCopy $.Values.securityContext) (dict "runAsNonRoot" false "runAsUser" 0) | toYaml | nindent 12 }}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: jobs, mountPath: /jobs}
      {{- end }}
      containers:
        - name: {{ $component }}
          {{- include "kerneltide.containerSettings" (list $ $component) | nindent 10 }}
          args:
            {{- include "kerneltide.args" (list $ $component) | nindent 12 }}
            - --watch=/traces
            - --host=$(NODE_NAME)
            - --spool=/spool
            - {{ printf "--spool-limit=%s" $own.spool.limit | quote }}
            {{- if $jobs.enabled }}
            - --serve=/jobs
            {{- end }}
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
            {{- if $jobs.enabled }}
            - {name: jobs, mountPath: /jobs}
            {{- end }}
            {{- include "kerneltide.volumeMounts" $ | nindent 12 }}
      volumes:
        - name: traces
          hostPath: {path: {{ quote $own.hostPath }}, type: DirectoryOrCreate}
        {{- if $jobs.enabled }}
        - name: jobs
          hostPath: {path: {{ required "agent.jobs.hostPath is needed" $jobs.hostPath | quote }}, type: DirectoryOrCreate}
        {{- end }}
        - name: spool
          {{- if $own.spool.hostPath }}
          # A folder that the kubelet created would belong to root.
          hostPath: {path: {{ quote $own.spool.hostPath }}, type: Directory}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- include "kerneltide.volumes" $ | nindent 8 }}
{{- end }}
