global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: turnlog
    static_configs:
      - targets: ["stamper:9464", "sink:9464", "projector:9464", "checkpointer:9464", "indexer:9464", "server:9464"]
      - targets: ["lake:9464"]
