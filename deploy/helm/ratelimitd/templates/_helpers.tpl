{{- define "name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "labels" -}}
{app.kubernetes.io/name: {{ .Chart.Name }}, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
{{- end -}}

{{- define "metadata" -}}
{name: {{ include "name" . }}, namespace: {{ .Release.Namespace | quote }}, labels: {{ include "labels" . }}}
{{- end -}}
