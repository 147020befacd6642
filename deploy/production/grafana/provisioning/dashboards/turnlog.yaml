apiVersion: 1
providers:
  - { name: turnlog, folder: turnlog, type: file, options: { path: /etc/grafana/dashboards } }
