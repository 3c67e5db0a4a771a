apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: certlet-signer
spec:
  maxUnavailable: 1
  # A signer that cannot start must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: certlet
      app.kubernetes.io/component: signer
