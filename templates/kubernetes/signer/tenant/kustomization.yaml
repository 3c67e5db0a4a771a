# For the tenant's cluster: the rights of the user in an isolated signer's kubeconfig.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Apart from the objects of a default overlay there, so that neither replaces nor deletes the other's.
nameSuffix: -isolated
resources:
  - ../rights
patches:
  - target: { kind: ClusterRoleBinding }
    path: user.yaml
  - target: { kind: RoleBinding }
    path: user.yaml
