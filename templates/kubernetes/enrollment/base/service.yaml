apiVersion: v1
kind: Service
metadata:
  name: certlet-enrollment
  labels:
    app.kubernetes.io/name: certlet
    app.kubernetes.io/component: enrollment
spec:
  selector:
    app.kubernetes.io/name: certlet
    app.kubernetes.io/component: enrollment
  ports:
    - { name: https, port: 8443, targetPort: https }
