apiVersion: 1
providers:
  - name: Amortix
    type: file
    options:
      path: /etc/grafana/dashboards
