{{/* Values go through JSON, because toToml would write the integer 20 as 20.0. */}}
{{- define "kerneltide.toml" -}}
{{- range $table, $settings := .Values.config }}
[{{ toJson $table }}]
{{- range $key, $value := $settings }}
{{ toJson $key }} = {{ toJson $value }}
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
