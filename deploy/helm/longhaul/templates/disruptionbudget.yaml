apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "longhaul.name" . }}
  labels:
    {{- include "longhaul.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "longhaul.selector" . | nindent 6 }}
