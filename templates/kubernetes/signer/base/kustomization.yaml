# What the signer needs in its own namespace, whichever cluster it serves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - service.yaml
  - deployment.yaml
  - disruption-budget.yaml
