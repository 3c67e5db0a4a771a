# A CSR has no namespace, so its Events go in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-signer-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certlet-signer-events
  namespace: default
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-signer-events }
subjects:
  - { kind: ServiceAccount, name: certlet-signer }
