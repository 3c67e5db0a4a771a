# The enrollment service in the cluster that it serves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../namespace
  - ../base
transformers:
  - namespace.yaml
patches:
  - target: { kind: Deployment, name: certlet-enrollment }
    path: deployment.yaml
