{{- $old := eq (int .Values.version) 1 }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  greeting: {{ .Values.greeting }}
  {{- if $old }}
  legacy: "true"
  {{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: credentials
  annotations:
    helm.sh/resource-policy: keep
stringData:
  password: secret
  {{- if $old }}
  legacy: token
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  selector: {app: web}
  ports:
    - {name: http, port: 80}
    {{- if $old }}
    - {name: legacy, port: 81}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels:
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      {{- if $old }}
      hostNetwork: true
      serviceAccountName: web
      {{- end }}
      containers:
        - name: web
          image: good
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: VERSION, value: "{{ .Values.version }}"}
            {{- if $old }}
            - {name: LEGACY, value: "true"}
            {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - {name: db, image: good}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
