# Alert rules for Prometheus. The first two cover every condition that 'longhaul status'
# reports, except notices. The rest warn early; tune their thresholds to your load.
groups:
  - name: longhaul
    rules:
      - alert: LonghaulCritical
        expr: max by (cluster, code) (longhaul_conditions{severity="critical"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.code }}"
          description: "Work has stopped or data is at risk. Run 'longhaul status' for the cause and what to do."
      - alert: LonghaulWarning
        expr: max by (cluster, code) (longhaul_conditions{severity="warning"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.code }}"
          description: "Work goes on, slower or with less protection. Run 'longhaul status' for the cause and what to do."
      - alert: LonghaulNotScraped
        expr: up{job="longhaul"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: "Its conditions raise no alerts meanwhile. Check that the node runs, and that Prometheus's token is valid."
      - alert: LonghaulNothingScraped
        expr: absent(up{job="longhaul"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No Longhaul node can be scraped"
          description: "Either all nodes are down or Prometheus cannot reach them. Run 'longhaul status'."
      - alert: LonghaulDiskFilling
        expr: >-
          longhaul_store_free_bytes / (longhaul_store_free_bytes + longhaul_store_used_bytes) < 0.3
          and predict_linear(longhaul_store_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The store of {{ $labels.instance }} may be full within 6 hours"
          description: "Consume or delete a backlog, shorten retention, or add space."
      - alert: LonghaulSlowDisk
        expr: histogram_quantile(0.99, rate(longhaul_store_sync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}"
          description: "Check its disk, and what else uses it."
      - alert: LonghaulSlowWrites
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(longhaul_write_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: writes take {{ $value | humanizeDuration }} to confirm"
          description: "Look for a slow disk, and for a full or lossy path in 'longhaul map'."
      - alert: LonghaulBacklogGrowing
        expr: >-
          sum by (cluster, namespace) (pulsar_msg_backlog{topic=""}) > 100000
          and deriv(sum by (cluster, namespace) (pulsar_msg_backlog{topic=""})[30m:1m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: the backlog of {{ $labels.namespace }} keeps growing"
          description: "Start or add consumers, or delete subscriptions that nobody uses."
      - alert: LonghaulConnectionsNearLimit
        expr: pulsar_active_connections / longhaul_connections_limit > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is near its limit of connections"
          description: "Raise --max-connections and the limit on open files, or add brokers."
      - alert: LonghaulMetadataNearQuota
        expr: etcd_mvcc_db_total_size_in_bytes{job="longhaul"} / etcd_server_quota_backend_bytes{job="longhaul"} > 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "etcd on {{ $labels.instance }} is near its quota"
          description: "Delete topics that are not needed, or shorten retention."
