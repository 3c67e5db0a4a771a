apiVersion: v1
kind: Namespace
metadata:
  name: certlet-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
