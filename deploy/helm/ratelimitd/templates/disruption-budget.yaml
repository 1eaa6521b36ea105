apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "labels" . }}
