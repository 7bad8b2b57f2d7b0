# Bind this to the operator's service account with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: store-operator
rules:
  # Its own CRD. Leave this out if something else installs that.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [stores.operator.example.com]
    verbs: [get, watch, create, patch]

  # The parent. The update is for the finalizer.
  - apiGroups: [operator.example.com]
    resources: [stores]
    verbs: [get, list, watch, update]
  - apiGroups: [operator.example.com]
    resources: [stores/status]
    verbs: [patch]
  # Some clusters ask for this of whoever sets a controller reference.
  - apiGroups: [operator.example.com]
    resources: [stores/finalizers]
    verbs: [update]

  # The children.
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [servicemonitors]
    verbs: [get, list, watch, create, patch, delete]

  # A ServiceMonitor is deleted only once this shows that it owns no volume.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]

  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
