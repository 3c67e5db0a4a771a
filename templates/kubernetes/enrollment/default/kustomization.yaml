# The enrollment service in the cluster that it serves.
# It holds no Namespace: "kubectl delete" would take all that is in it along.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
transformers:
  - namespace.yaml
patches:
  - target: { kind: Deployment, name: certlet-enrollment }
    path: deployment.yaml
