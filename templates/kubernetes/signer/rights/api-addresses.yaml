# No node may have the API server's addresses. These two objects hold them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-signer-api-service
  namespace: default
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certlet-signer-api-service
  namespace: default
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-signer-api-service }
subjects:
  - { kind: ServiceAccount, name: certlet-signer }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-signer-api-endpoint
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certlet-signer-api-endpoint
  namespace: kube-public
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-signer-api-endpoint }
subjects:
  - { kind: ServiceAccount, name: certlet-signer }
