# The signer in a tenant's namespace of another cluster. Its service account has rights in that namespace alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: { kind: Deployment, name: certlet-signer }
    path: deployment.yaml
