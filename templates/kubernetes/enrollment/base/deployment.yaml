apiVersion: apps/v1
kind: Deployment
metadata:
  name: certlet-enrollment
  labels:
    app.kubernetes.io/name: certlet
    app.kubernetes.io/component: enrollment
spec:
  # A cluster folder has one replica.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels:
      app.kubernetes.io/name: certlet
      app.kubernetes.io/component: enrollment
  template:
    metadata:
      labels:
        app.kubernetes.io/name: certlet
        app.kubernetes.io/component: enrollment
      annotations:
        kubectl.kubernetes.io/default-container: certlet
    spec:
      # It asks Kubernetes nothing.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise every start would make the CA key readable by the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      nodeSelector:
        kubernetes.io/os: linux
      initContainers:
        # On a new volume, this is where "kubectl exec" delivers the cluster folder.
        - name: wait-for-folder
          image: localhost/certlet
          imagePullPolicy: IfNotPresent
          workingDir: /var/lib/certlet
          command:
            - sh
            - -c
            - |
              trap 'exit 1' TERM
              [ -d cluster ] || echo "Waiting for the cluster folder at $PWD/cluster: see docs/enrollment.md."
              until [ -d cluster ]; do sleep 1; done
          volumeMounts:
            - { name: folder, mountPath: /var/lib/certlet }
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: certlet
          image: localhost/certlet
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - enrollment
            - --listen=0.0.0.0:8443
            - --san=certlet-enrollment.$(POD_NAMESPACE).svc
            - --metrics-auth=token
            - --metrics-token-file=/etc/certlet/metrics/token
          env:
            - { name: CERTLET_DIR, value: /var/lib/certlet/cluster }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
          # For CERTLET_PASSPHRASE, or a login to Vault.
          envFrom:
            - secretRef: { name: certlet-enrollment-env, optional: true }
          ports:
            - { name: https, containerPort: 8443 }
          # It leaves time to wait out the lock of a pod that was killed.
          startupProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
          volumeMounts:
            - { name: folder, mountPath: /var/lib/certlet }
            - { name: metrics-token, mountPath: /etc/certlet/metrics, readOnly: true }
          # Commands that "kubectl exec" runs count too, and "pki backup" takes 256 MiB.
          resources:
            requests: { cpu: 20m, memory: 128Mi }
            limits: { memory: 1Gi }
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: folder
          persistentVolumeClaim: { claimName: certlet-enrollment }
        # Without it, /metrics and /configz are closed.
        - name: metrics-token
          secret: { secretName: certlet-metrics-token, optional: true }
