global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["127.0.0.1:7420"]
    # For a weir that has a WEIR_TOKEN:
    # authorization:
    #   credentials_file: /etc/prometheus/weir-token
