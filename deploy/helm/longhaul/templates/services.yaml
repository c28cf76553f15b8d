# Gives each pod a name that outlasts its address. Nodes need each other to become ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "longhaul.name" . }}-nodes
  labels:
    {{- include "longhaul.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "longhaul.selector" . | nindent 4 }}
  ports:
    - {name: pulsar-tls, port: 6651}
    - {name: https, port: 8443}
    - {name: peer, port: 7650}
---
# Where clients start. A lookup then sends them to a pod's own name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "longhaul.name" . }}
  labels:
    {{- include "longhaul.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "longhaul.selector" . | nindent 4 }}
  ports:
    - {name: pulsar-tls, port: 6651}
    - {name: https, port: 8443}
