apiVersion: v1
kind: ConfigMap
metadata:
  name: schema
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-5"
data:
  v{{ .Values.version }}.sql: ""
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "5"
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: migrate, image: done, args: ["v{{ .Values.version }}.sql"]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: seed
  annotations:
    helm.sh/hook: post-install
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: seed, image: done}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: scale-to-zero
  annotations:
    helm.sh/hook: pre-delete
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: kubectl, image: done, args: [scale, deployment/web, --replicas=0]}
---
apiVersion: v1
kind: Pod
metadata:
  name: smoke-test
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  containers:
    - {name: test, image: done}
