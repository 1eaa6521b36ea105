{{- if not .Values.rulesConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata: {{ include "metadata" . }}
data:
  {{- range $name, $rules := .Values.rules }}
  {{ quote $name }}: {{ kindIs "string" $rules | ternary $rules (toJson $rules) | toJson }}
  {{- end }}
{{- end }}
