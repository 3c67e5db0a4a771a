# Leaves signing to kube-controller-manager: no CA Secret, and no right to sign.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: Deployment, name: certlet-signer }
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/args/2, value: --approve-only}
  - target: { kind: Role, name: certlet-signer }
    patch: |-
      - {op: remove, path: /rules/0}
  - target: { kind: ClusterRole, name: certlet-signer }
    patch: |-
      - {op: remove, path: /rules/0}
      - {op: remove, path: /rules/0}
