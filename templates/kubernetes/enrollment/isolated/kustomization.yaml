# The enrollment service in a tenant's namespace of another cluster. It has rights in neither.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
