# The signer in the cluster that it serves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../namespace
  - ../rights
  - metrics.yaml
  - ../base
transformers:
  - namespace.yaml
patches:
  - target: { kind: Deployment, name: certlet-signer }
    path: deployment.yaml
