apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: certlet-enrollment
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
