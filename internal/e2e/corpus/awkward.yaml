# An application with the shapes that trouble installers: objects in the wrong order, blanks,
# zeros, nulls, fields that controllers fill in, and a webhook with no backend.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: lanterns.awkward.example.com
  creationTimestamp: null
webhooks:
  - name: lanterns.awkward.example.com
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    failurePolicy: Fail
    namespaceSelector: {}
    clientConfig:
      caBundle: Cg==
      service: {namespace: awkward, name: lamplighter, path: /validate}
    rules:
      - {apiGroups: [awkward.example.com], apiVersions: ["*"], operations: [CREATE], resources: [lanterns]}
---
apiVersion: awkward.example.com/v1
kind: Lantern
metadata: {name: porch, namespace: awkward}
spec:
  wicks: [{name: left}, {name: right, length: 0}]
  extra: {anything: [1, 2.5, {nested: true}]}
---
# An empty document.
---
apiVersion: v1
kind: Namespace
metadata:
  name: awkward
  labels:
    app.kubernetes.io/name: lamplighter
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: lanterns.awkward.example.com
  creationTimestamp: null
spec:
  group: awkward.example.com
  scope: Namespaced
  names: {kind: Lantern, plural: lanterns}
  versions:
    - name: v1alpha1
      served: true
      storage: false
      subresources: {}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                colour: {type: string, default: ""}
                lit: {type: boolean, default: false}
                extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                wicks:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      length: {type: integer, minimum: 0, default: 3}
status:
  acceptedNames: {kind: "", plural: ""}
  conditions: []
  storedVersions: []
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: retired, namespace: awkward}}
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: lamplighter, namespace: awkward}
    automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "awkward:all"}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {awkward.example.com/aggregate: "true"}
rules: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: awkward:view
  labels: {awkward.example.com/aggregate: "true"}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: awkward, namespace: awkward} # a namespace that the kind does not have
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "awkward:all"}
subjects:
  - {kind: ServiceAccount, name: lamplighter, namespace: awkward, apiGroup: ""}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: empty} # no namespace, so the bundle's
data: null
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: awkward}
data:
  blank: ""
  net.json: |
    {"mode": "vxlan", "note": "<a> & \u00e9"}
  script: |-
    ---
    echo "not a new document"
---
apiVersion: v1
kind: Secret
metadata: {name: filled-in-later, namespace: awkward}
---
apiVersion: v1
kind: Secret
metadata: {name: token, namespace: awkward}
type: Opaque
stringData: {token: not-a-secret}
---
apiVersion: v1
kind: Service
metadata: {name: lamplighter, namespace: awkward}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: lamplighter}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns}
    - {name: https, port: 443, nodePort: 0}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lamplighter
  namespace: awkward
  labels: &selected {app: lamplighter}
spec:
  minReadySeconds: 0
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector: {matchLabels: *selected}
  template:
    metadata: {labels: *selected, creationTimestamp: null}
    spec:
      serviceAccountName: lamplighter
      terminationGracePeriodSeconds: 0
      hostNetwork: false
      containers:
        - name: main
          image: example.com/lamplighter:1
          ports: [{name: dns, containerPort: 53}, {containerPort: 53, protocol: UDP}]
          env:
            - {name: BLANK, value: ""}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          resources:
            requests: {cpu: 0.1, memory: 1024Mi}
          securityContext: {privileged: false}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: token, secret: {secretName: token, defaultMode: 0440}}
status: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger, namespace: awkward}
spec:
  serviceName: ledger
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      containers: [{name: main, image: example.com/ledger}]
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: trim, namespace: awkward}
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: OnFailure
      containers: [{name: main, image: example.com/trim:1}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: lamplighter, namespace: awkward}
spec:
  maxReplicas: 3
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: lamplighter}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: lamplighter, namespace: awkward}
spec:
  podSelector: {}
  ingress: [{}, {from: [{namespaceSelector: {}}]}]
  egress: []
