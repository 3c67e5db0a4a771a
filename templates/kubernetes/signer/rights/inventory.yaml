apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-signer-inventory
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [certlet-nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certlet-signer-inventory
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-signer-inventory}
subjects:
  - {kind: ServiceAccount, name: certlet-signer}
