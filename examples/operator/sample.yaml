apiVersion: operator.example.com/v1
kind: Store
metadata:
  name: main
spec:
  image: nginxinc/nginx-unprivileged:1.27
  replicas: 2
  settings:
    COLOUR: green
  host: store.example.com
