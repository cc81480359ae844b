{{/* What the pods of all components share. Each template takes (list $ COMPONENT). */}}

{{- define "kerneltide.podMetadata" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
labels:
  {{- include "kerneltide.labels" (list $root (dict "app.kubernetes.io/component" (last .)) $own.podLabels) | nindent 2 }}
annotations:
  {{- merge (dict "checksum/config" (include "kerneltide.toml" $root | sha256sum)) $own.podAnnotations | toYaml | nindent 2 }}
{{- end -}}

{{- define "kerneltide.podSettings" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
serviceAccountName: {{ include "kerneltide.serviceAccount" $root | quote }}
automountServiceAccountToken: false
# A Service named kerneltide would set KERNELTIDE_PORT, which the commands read as --port.
enableServiceLinks: false
terminationGracePeriodSeconds: 40
securityContext:
  {{- toYaml $root.Values.podSecurityContext | nindent 2 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $own $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "kerneltide.containerSettings" -}}
{{- $root := first . -}}
image: {{ include "kerneltide.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [kerneltide]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml $root.Values.securityContext | nindent 2 }}
resources:
  {{- toYaml (get $root.Values (last .)).resources | nindent 2 }}
{{- end -}}

{{- define "kerneltide.args" -}}
{{- $values := (first .).Values -}}
- {{ last . }}
- {{ printf "--listen=%s" $values.listenAddress | quote }}
- --port={{ (get $values (last .)).port }}
- --log-format=json
{{- end -}}

{{/* Takes a component's values. */}}
{{- define "kerneltide.http" -}}
ports:
  - {name: http, containerPort: {{ .port }}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 90
# This stays up while Kafka is down, which a restart would not cure.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end -}}

{{/* The rest take $. The connection is in variables, so that `kubectl exec` has it too. */}}

{{- define "kerneltide.env" -}}
{{- $kafka := .Values.kafka -}}
- {name: KERNELTIDE_CONFIG, value: /etc/kerneltide/config/kerneltide.toml}
- {name: KERNELTIDE_LOG_LEVEL, value: {{ quote .Values.logLevel }}}
- {name: KERNELTIDE_KAFKA, value: {{ quote $kafka.bootstrap }}}
- {name: KERNELTIDE_PREFIX, value: {{ quote $kafka.prefix }}}
- {name: KERNELTIDE_PARTITIONS, value: {{ int $kafka.partitions | quote }}}
{{- with $kafka.replication }}
- {name: KERNELTIDE_REPLICATION, value: {{ int . | quote }}}
{{- end }}
{{- range $name, $limits := dict "RETENTION" $kafka.retention "RETENTION_BYTES" $kafka.retentionBytes }}
{{- $pairs := list }}
{{- range $topic, $limit := $limits }}
{{- $pairs = append $pairs (printf "%s=%s" $topic (nospace $limit)) }}
{{- end }}
{{- with $pairs }}
- {name: KERNELTIDE_{{ $name }}, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}
{{- if $kafka.tls.enabled }}
- {name: KERNELTIDE_TLS, value: "true"}
{{- end }}
{{- if $kafka.tls.ca.secretName }}
- {name: KERNELTIDE_TLS_CA, value: /etc/kerneltide/kafka-ca/ca.crt}
{{- end }}
{{- $client := $kafka.tls.client }}
{{- if $client.secretName }}
- {name: KERNELTIDE_TLS_CERT, value: /etc/kerneltide/kafka-client/tls.crt}
- {name: KERNELTIDE_TLS_KEY, value: /etc/kerneltide/kafka-client/tls.key}
{{- with $client.passwordKey }}
{{ include "kerneltide.secretEnv" (list "KERNELTIDE_TLS_KEY_PASSWORD" $client.secretName .) }}
{{- end }}
{{- end }}
{{- $sasl := $kafka.sasl }}
{{- if eq $sasl.mechanism "OAUTHBEARER" }}
{{- $_ := required "OAUTHBEARER needs kafka.sasl.secretName" $sasl.secretName }}
- {name: KERNELTIDE_SASL_TOKEN_FILE, value: /etc/kerneltide/kafka-sasl/token}
{{- $pairs := list }}
{{- range $name, $value := $sasl.extensions }}
{{- $pairs = append $pairs (printf "%s=%s" $name $value) }}
{{- end }}
{{- with $pairs }}
- {name: KERNELTIDE_SASL_EXTENSION, value: {{ join " " . | quote }}}
{{- end }}
{{- else if $sasl.secretName }}
- {name: KERNELTIDE_SASL_MECHANISM, value: {{ $sasl.mechanism }}}
- {name: KERNELTIDE_SASL_PASSWORD_FILE, value: /etc/kerneltide/kafka-sasl/password}
{{- if $sasl.username }}
- {name: KERNELTIDE_SASL_USERNAME, value: {{ include "kerneltide.literal" $sasl.username }}}
{{- else }}
{{ include "kerneltide.secretEnv" (list "KERNELTIDE_SASL_USERNAME" $sasl.secretName $sasl.usernameKey) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "kerneltide.secretEnv" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}}
{{- end -}}

{{/* The kubelet reads $(NAME) and $$ in arguments and variables. */}}
{{- define "kerneltide.literal" -}}
{{- replace "$" "$$" . | quote -}}
{{- end -}}

{{/* By volume: the Secret, and the key behind each file. */}}
{{- define "kerneltide.secretFiles" -}}
{{- with .Values.kafka -}}
{{- if .tls.ca.secretName }}
kafka-ca:
  secretName: {{ quote .tls.ca.secretName }}
  items:
    - {key: {{ quote .tls.ca.key }}, path: ca.crt}
{{- end }}
{{- if .tls.client.secretName }}
kafka-client:
  secretName: {{ quote .tls.client.secretName }}
  items:
    - {key: {{ quote .tls.client.certKey }}, path: tls.crt}
    - {key: {{ quote .tls.client.keyKey }}, path: tls.key}
{{- end }}
{{- if .sasl.secretName }}
kafka-sasl:
  secretName: {{ quote .sasl.secretName }}
  items:
    {{- if eq .sasl.mechanism "OAUTHBEARER" }}
    - {key: {{ .sasl.tokenKey | default "token" | quote }}, path: token}
    {{- else }}
    - {key: {{ quote .sasl.passwordKey }}, path: password}
    {{- end }}
{{- end }}
{{- end -}}
{{- end -}}

{{- define "kerneltide.volumeMounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: config, mountPath: /etc/kerneltide/config, readOnly: true}
{{- range $name, $_ := include "kerneltide.secretFiles" . | fromYaml }}
- {name: {{ $name }}, mountPath: /etc/kerneltide/{{ $name }}, readOnly: true}
{{- end }}
{{- end -}}

{{- define "kerneltide.volumes" -}}
- {name: tmp, emptyDir: {}}
- {name: config, configMap: {name: {{ include "kerneltide.fullname" . }}}}
{{- range $name, $secret := include "kerneltide.secretFiles" . | fromYaml }}
- name: {{ $name }}
  secret:
    {{- toYaml $secret | nindent 4 }}
{{- end }}
{{- end -}}
