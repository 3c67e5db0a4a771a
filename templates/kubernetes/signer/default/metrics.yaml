# The signer asks Kubernetes who a caller of /metrics or /configz is, and whether they may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certlet-signer-reviews
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: certlet-signer-reviews
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certlet-signer-reviews }
subjects:
  - { kind: ServiceAccount, name: certlet-signer }
---
# Bind this to Prometheus's service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certlet-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
