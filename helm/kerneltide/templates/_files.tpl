{{/* Values go through JSON, because toToml would write the integer 20 as 20.0. */}}
{{- define "kerneltide.toml" -}}
{{- range $table, $settings := .Values.config }}
[{{ toJson $table }}]
{{- range $key, $value := $settings }}
{{- /* --set makes text of a number with a fraction or an exponent. */}}
{{- $isNumber := and (kindIs "string" $value) (regexMatch `^(\d*\.\d+|\d+)([eE][-+]?\d+)?$` (toString $value)) (has $table (list "drift" "metrics" "prices")) }}
{{ toJson $key }} = {{ ternary (float64 $value) $value $isNumber | toJson }}
{{- end }}
{{- end }}
{{ .Values.extraConfig }}
{{- end -}}

{{/* Takes (list $ PATH): a file that `python -m monitoring` wrote, with this release's links and labels. */}}
{{- define "kerneltide.linkedFile" -}}
{{- $root := first . -}}
{{- $links := $root.Values.links -}}
{{- $usual := "group_left (simulated, team, project, owner)" -}}
{{- $names := list "simulated" -}}
{{- range dig "metrics" "labels" (list "team" "project" "owner") $root.Values.config -}}
{{- /* As series_label in fleet/usage/labels.py spells them. */ -}}
{{- $name := regexReplaceAll "[^A-Za-z0-9_]" . "_" -}}
{{- $taken := regexMatch "^([^A-Za-z].*|workload|simulated|cluster|namespace|job|instance|alertname|severity|kind|name|op|host|uuid|ranks|since|changed|replay|id|model|summary|detail|rank|gpu|reason|rule|kernel)$" $name -}}
{{- $names = append $names (ternary (print "label_" $name) $name $taken) -}}
{{- end -}}
{{- $root.Files.Get (last .) | replace $usual (printf "group_left (%s)" (join ", " $names)) | replace "http://localhost:9464" (trimSuffix "/" $links.page) | replace "docs/alerts.md" $links.runbooks -}}
{{- end -}}
