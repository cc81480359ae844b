{{/* Values go through JSON, because toToml would write the integer 20 as 20.0. */}}
{{- define "kerneltide.toml" -}}
{{- range $table, $settings := .Values.config }}
[{{ toJson $table }}]
{{- range $key, $value := $settings }}
{{- /* --set makes text of a number with a fraction or an exponent. */}}
{{- $isNumber := and (kindIs "string" $value) (regexMatch `^(\d*\.\d+|\d+)([eE][-+]?\d+)?$` (toString $value)) (has $table (list "drift" "metrics")) }}
{{ toJson $key }} = {{ ternary (float64 $value) $value $isNumber | toJson }}
{{- end }}
{{- end }}
{{ .Values.extraConfig }}
{{- end -}}

{{/* Takes (list $ PATH): a file that `python -m monitoring` wrote, with this release's links. */}}
{{- define "kerneltide.linkedFile" -}}
{{- $root := first . -}}
{{- $links := $root.Values.links -}}
{{- $root.Files.Get (last .) | replace "http://localhost:9464" (trimSuffix "/" $links.page) | replace "docs/alerts.md" $links.runbooks -}}
{{- end -}}
