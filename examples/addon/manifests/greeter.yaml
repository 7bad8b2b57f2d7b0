apiVersion: v1
kind: ConfigMap
metadata:
  name: greeter
data:
  GREETING: hello
---
apiVersion: v1
kind: Service
metadata:
  name: greeter
spec:
  selector:
    app: greeter
  ports:
  - port: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
spec:
  selector:
    matchLabels:
      app: greeter
  template:
    metadata:
      labels:
        app: greeter
    spec:
      containers:
      - name: greeter
        image: example.com/greeter:1
        envFrom:
        - configMapRef:
            name: greeter
