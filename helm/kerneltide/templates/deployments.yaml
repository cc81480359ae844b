{{- range $component := list "linker" "simulator" }}
{{- $own := get $.Values $component }}
{{- $page := eq $component "simulator" | ternary ($.Values.page | default dict) dict }}
{{- $token := $page.token | default dict }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "kerneltide.fullname" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kerneltide.labels" (list $ (dict "app.kubernetes.io/component" $component)) | nindent 4 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "kerneltide.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    metadata:
      {{- include "kerneltide.podMetadata" (list $ $component) | nindent 6 }}
    spec:
      {{- include "kerneltide.podSettings" (list $ $component) | nindent 6 }}
      {{- if not $own.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "kerneltide.selector" $ | nindent 20 }}
                    app.kubernetes.io/component: {{ $component }}
      {{- end }}
      containers:
        - name: {{ $component }}
          {{- include "kerneltide.containerSettings" (list $ $component) | nindent 10 }}
          args:
            {{- include "kerneltide.args" (list $ $component) | nindent 12 }}
            {{- with $own.stateLimit }}
            - {{ printf "--state-limit=%s" . | quote }}
            {{- end }}
            {{- if $token.secretName }}
            - --token-file=/etc/kerneltide/page/token
            {{- end }}
            {{- with $page.allowHosts }}
            {{- range (urlParse $.Values.links.page).host | append . | compact | uniq }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- with $own.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            {{- include "kerneltide.env" $ | nindent 12 }}
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "kerneltide.http" $own | nindent 10 }}
          volumeMounts:
            {{- include "kerneltide.volumeMounts" $ | nindent 12 }}
            {{- if $token.secretName }}
            - {name: page, mountPath: /etc/kerneltide/page, readOnly: true}
            {{- end }}
      volumes:
        {{- include "kerneltide.volumes" $ | nindent 8 }}
        {{- with $token.secretName }}
        - name: page
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ $token.key | default "token" | quote }}, path: token}
        {{- end }}
{{- end }}
