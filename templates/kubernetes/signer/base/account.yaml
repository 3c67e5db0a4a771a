apiVersion: v1
kind: ServiceAccount
metadata:
  name: certlet-signer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-signer
rules:
  # approve-only removes the first rule.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [certlet-ca]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [certlet-signer]
    verbs: [get, update]
  # RBAC cannot limit "create" to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certlet-signer
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-signer }
subjects:
  - { kind: ServiceAccount, name: certlet-signer }
