apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-signer-inventory
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [certlet-nodes]
    verbs: [list, watch]
  # Its UID tells this cluster from one whose CA is in the Secret by mistake.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certlet-signer-inventory
  namespace: kube-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-signer-inventory }
subjects:
  - { kind: ServiceAccount, name: certlet-signer }
