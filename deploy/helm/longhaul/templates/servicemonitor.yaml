{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- $secret := required "set serviceMonitor.secretName to a Secret with the keys token and ca.crt" .secretName }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "longhaul.name" $ }}
  labels:
    {{- include "longhaul.labels" $ | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "longhaul.selector" $ | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      interval: {{ .interval }}
      # The metrics have a namespace label of their own.
      honorLabels: true
      authorization:
        credentials: {name: {{ quote $secret }}, key: token}
      tlsConfig:
        serverName: {{ include "longhaul.host" $ }}
        ca:
          secret: {name: {{ quote $secret }}, key: ca.crt}
{{- end }}
{{- end }}
