- { op: add, path: /spec/template/spec/containers/0/args/-, value: --kubeconfig=/etc/certlet/tenant/kubeconfig }
- { op: add, path: /spec/template/spec/containers/0/args/-, value: --infra-in-cluster }
- { op: add, path: /spec/template/spec/containers/0/args/-, value: --metrics-auth=token }
- { op: add, path: /spec/template/spec/containers/0/args/-, value: --metrics-token-file=/etc/certlet/metrics/token }
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - { name: tenant, mountPath: /etc/certlet/tenant, readOnly: true }
    - { name: metrics-token, mountPath: /etc/certlet/metrics, readOnly: true }
- op: add
  path: /spec/template/spec/volumes
  value:
    - name: tenant
      secret: { secretName: certlet-tenant }
    # Without it, /metrics and /configz are closed.
    - name: metrics-token
      secret: { secretName: certlet-metrics-token, optional: true }
