{{- /* An upgrade with --reuse-values may have no persistence values. */}}
{{- $persistence := default dict .Values.persistence }}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "labels" . }}
  # The volume may hold the only copy of customers' plans, so it outlasts the release.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ quote $persistence.size }}}}
{{- end }}
