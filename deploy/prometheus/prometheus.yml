global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# By DNS, so that each container of a scaled service is a target of its own.
scrape_configs:
  - job_name: amortix-server
    dns_sd_configs: [{names: [server], type: A, port: 9100}]
  - job_name: amortix-worker
    dns_sd_configs: [{names: [worker], type: A, port: 9101}]
