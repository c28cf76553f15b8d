{{- define "longhaul.name" -}}
{{ .Values.cluster }}-{{ required "set region, such as east" .Values.region }}
{{- end }}

{{- define "longhaul.selector" -}}
app.kubernetes.io/name: longhaul
app.kubernetes.io/instance: {{ include "longhaul.name" . }}
{{- end }}

{{- define "longhaul.labels" -}}
{{ include "longhaul.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The name of the Service that clients start from. */}}
{{- define "longhaul.host" -}}
{{ include "longhaul.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* What follows a pod's name in the host that it advertises. */}}
{{- define "longhaul.domain" -}}
{{ .Values.advertiseDomain | default (printf "%s-nodes.%s.svc.%s" (include "longhaul.name" .) .Release.Namespace .Values.clusterDomain) }}
{{- end }}

{{/* The region's own voters come first, because the first peer is the one that may found the cluster. */}}
{{- define "longhaul.peers" -}}
{{- $peers := list }}
{{- range until (int .Values.voters) }}
{{- $peers = append $peers (printf "%s-%d.%s:7650" (include "longhaul.name" $) . (include "longhaul.domain" $)) }}
{{- end }}
{{- concat $peers .Values.peers | uniq | join "," }}
{{- end }}

{{- define "longhaul.check" -}}
{{- if and .Values.init (not .Values.voters) }}
{{- fail "init needs at least one of voters" }}
{{- else if not (or .Values.voters .Values.workers) }}
{{- fail "voters and workers are both 0" }}
{{- else if not (or .Values.init .Values.peers (gt (int .Values.voters) 1) .Release.IsUpgrade) }}
{{- fail "set init=true to found a cluster, or peers to join one" }}
{{- end }}
{{- range list "advertise" "cluster" "data-dir" "http-hosts" "https-listen" "init" "join" "join-secret" "name" "peer-listen" "peers" "region" "roles" "secure" "tls-cert" "tls-key" "tls-listen" }}
{{- if hasKey $.Values.settings . }}
{{- fail (printf "settings.%s is set by the chart" .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* "true" if the cluster signs its own tokens. */}}
{{- define "longhaul.ownTokens" -}}
{{ empty (pick .Values.settings "jwt-secret" "jwt-public-key" "oidc-issuer" "htpasswd" "tls-client-ca") }}
{{- end }}
