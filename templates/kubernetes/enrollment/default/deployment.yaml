# The first workers cannot enroll until it runs.
- op: add
  path: /spec/template/spec/tolerations
  value:
    - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
