# For Compose and Kubernetes alike: in both, `fleet serve` is serve:9400.
global:
  # Below the workers' FLEET_METRICS_LINGER, so that their last figures are read.
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fleet
    authorization:
      credentials_file: /run/secrets/serve_token
    static_configs:
      - targets: [serve:9400]

  # Each worker tells Redis where it listens, and `fleet serve` passes that on.
  - job_name: fleet-workers
    http_sd_configs:
      - url: http://serve:9400/targets
        refresh_interval: 10s
        authorization:
          # Prometheus 2.42 has no default for it here.
          type: Bearer
          credentials_file: /run/secrets/serve_token
