{{- include "longhaul.check" . }}
{{- $v := .Values }}
{{- $name := include "longhaul.name" . }}
{{- range $pool := list "voters" "workers" }}
{{- $voters := eq $pool "voters" }}
{{- if get $v $pool }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}{{ if not $voters }}-worker{{ end }}
  labels:
    {{- include "longhaul.labels" $ | nindent 4 }}
spec:
  replicas: {{ get $v $pool }}
  serviceName: {{ $name }}-nodes
  # After a full stop, no pod is ready until a majority of the voters runs.
  podManagementPolicy: Parallel
  minReadySeconds: {{ $v.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "longhaul.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $pool }}
  template:
    metadata:
      labels:
        {{- include "longhaul.selector" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $pool }}
      {{- with $v.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # A Service named longhaul-* would add LONGHAUL_* variables, which a node refuses as unknown settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ $v.terminationGracePeriodSeconds }}
      {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $v $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not $v.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels:
                    {{- include "longhaul.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: longhaul
          image: {{ required "set image to one that was built from the Dockerfile" $v.image | quote }}
          imagePullPolicy: {{ $v.imagePullPolicy }}
          args:
            - node
            - --secure
            - --data-dir=/data
            - --cluster={{ $v.cluster }}
            - --region={{ $v.region }}
            - --name=$(POD_NAME)
            - --advertise=$(POD_NAME).{{ include "longhaul.domain" $ }}
            - --http-hosts={{ concat (list (include "longhaul.host" $) $name "localhost") $v.hosts | join "," }}
            - --peers={{ include "longhaul.peers" $ }}
            - --join-secret=/keys/join/join.key
            {{- if not $voters }}
            - --roles=broker,store
            {{- else if $v.init }}
            - --init
            {{- end }}
            {{- if $v.tls.secretName }}
            - --tls-cert=/keys/tls/tls.crt
            - --tls-key=/keys/tls/tls.key
            {{- end }}
            {{- range $flag, $value := $v.settings }}
            - {{ printf "--%s=%s" $flag (kindIs "float64" $value | ternary (toJson $value) (join "," $value)) | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Empty unless Kubernetes copies this label from the machine to the pod.
            - name: LONGHAUL_ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            # For `kubectl exec POD -- longhaul ...`.
            - name: LONGHAUL_URL
              value: https://$(POD_NAME).{{ include "longhaul.domain" $ }}:8443
            {{- if not $v.tls.secretName }}
            - {name: LONGHAUL_TLS_CA, value: /data/secure/authority.pem}
            {{- end }}
            {{- if eq (include "longhaul.ownTokens" $) "true" }}
            - {name: LONGHAUL_TOKEN, value: "file:/data/secure/admin.jwt"}
            {{- end }}
            {{- range $v.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $v.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: pulsar-tls, containerPort: 6651}
            - {name: https, containerPort: 8443}
            - {name: peer, containerPort: 7650}
          # A new node has no certificate, and so no HTTPS, until it has been admitted.
          startupProbe:
            httpGet: {path: /longhaul/v1/health/live, port: https, scheme: HTTPS}
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /longhaul/v1/health/live, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /longhaul/v1/health/ready, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $v.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: join, mountPath: /keys/join, readOnly: true}
            {{- range $kind := list "tls" "auth" }}
            {{- if (get $v $kind).secretName }}
            - {name: {{ $kind }}, mountPath: /keys/{{ $kind }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: join
          secret: {secretName: {{ required "set joinSecret to a Secret with the key join.key" $v.joinSecret | quote }}, defaultMode: 288} # 0440
        {{- range $kind := list "tls" "auth" }}
        {{- with (get $v $kind).secretName }}
        - name: {{ $kind }}
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $v.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $v.storage.size }}}
{{- end }}
{{- end }}
