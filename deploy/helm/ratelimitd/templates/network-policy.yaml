{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "metadata" . }}
spec:
  podSelector:
    matchLabels: {{ include "labels" . }}
  policyTypes: [Ingress]
  ingress:
    {{- with .Values.networkPolicy.from }}
    - {from: {{ toJson . }}, ports: [{port: grpc}, {port: http}]}
    {{- end }}
    {{- with .Values.networkPolicy.adminFrom }}
    - {from: {{ toJson . }}, ports: [{port: admin}]}
    {{- end }}
{{- end }}
