- { op: add, path: /spec/template/spec/containers/0/args/-, value: --in-cluster }
- { op: add, path: /spec/template/spec/containers/0/args/-, value: --metrics-auth=kubernetes }
- { op: add, path: /spec/template/spec/priorityClassName, value: system-cluster-critical }
# A new cluster may have no other nodes yet.
- op: add
  path: /spec/template/spec/tolerations
  value:
    - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
    - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule }
    - { key: CriticalAddonsOnly, operator: Exists }
