# What the signer may do in the cluster whose kubelets it serves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - requests.yaml
  - inventory.yaml
  - api-addresses.yaml
  - events.yaml
