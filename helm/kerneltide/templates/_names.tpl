{{- define "kerneltide.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* With "-simulator" it must name a Service: 63 characters, no dot, no digit first. */}}
{{- define "kerneltide.fullname" -}}
{{- $name := include "kerneltide.name" . -}}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- $full = .Values.fullnameOverride | default $full | replace "." "-" -}}
{{- regexReplaceAll "^[0-9]" $full "kt-${0}" | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "kerneltide.selector" -}}
app.kubernetes.io/name: {{ include "kerneltide.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ LABELS...). Ours win over the user's, because selectors rely on them. */}}
{{- define "kerneltide.labels" -}}
{{- $root := first . -}}
{{- $labels := include "kerneltide.selector" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ = set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{- range append (rest .) $root.Values.commonLabels -}}
{{- $labels = merge $labels (. | default dict) -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}

{{- define "kerneltide.serviceAccount" -}}
{{- $account := .Values.serviceAccount -}}
{{- $account.name | default ($account.create | ternary (include "kerneltide.fullname" .) "default") -}}
{{- end -}}

{{- define "kerneltide.image" -}}
{{- $image := .Values.image -}}
{{- $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end -}}
