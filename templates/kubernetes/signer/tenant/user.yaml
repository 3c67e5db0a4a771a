- op: replace
  path: /subjects
  value:
    - { apiGroup: rbac.authorization.k8s.io, kind: User, name: certlet-signer }
