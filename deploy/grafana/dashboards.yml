apiVersion: 1
providers:
  - name: fleet
    type: file
    options:
      path: /etc/grafana/dashboards
