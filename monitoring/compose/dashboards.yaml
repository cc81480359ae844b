apiVersion: 1
providers:
  - name: kerneltide
    folder: kerneltide
    type: file
    options: {path: /etc/dashboards}
