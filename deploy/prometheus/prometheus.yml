# An example for Prometheus. List every node: each reports only its own part.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: longhaul
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # With authentication and TLS, give a superuser's token:
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/longhaul-ca.pem}
    # authorization: {credentials_file: /etc/prometheus/longhaul-token}

  # Series for single topics and their subscriptions come from a job of their own:
  # - job_name: longhaul-topics
  #   params: {topics: [public/default/]}
  #   static_configs:
  #     - targets: ["127.0.0.1:8080"]
