apiVersion: v1
kind: Service
metadata:
  name: certlet-signer
  labels:
    app.kubernetes.io/name: certlet
    app.kubernetes.io/component: signer
spec:
  selector:
    app.kubernetes.io/name: certlet
    app.kubernetes.io/component: signer
  ports:
    - { name: https, port: 8443, targetPort: https }
