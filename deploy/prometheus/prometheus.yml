global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard select this job name.
  - job_name: streamer
    static_configs:
      - targets: ["streamer:9464"]
