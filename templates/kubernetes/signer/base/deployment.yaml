apiVersion: apps/v1
kind: Deployment
metadata:
  name: certlet-signer
  labels:
    app.kubernetes.io/name: certlet
    app.kubernetes.io/component: signer
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: certlet
      app.kubernetes.io/component: signer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: certlet
        app.kubernetes.io/component: signer
    spec:
      serviceAccountName: certlet-signer
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      # A wish, not a rule: a cluster of one node runs both.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: certlet
              app.kubernetes.io/component: signer
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: certlet
          image: localhost/certlet
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - signer
            - --ca-secret=certlet-ca
            - --listen=0.0.0.0:8443
            - --san=certlet-signer.$(POD_NAMESPACE).svc
          env:
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
          ports:
            - { name: https, containerPort: 8443 }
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
          resources:
            requests: { cpu: 20m, memory: 128Mi }
            limits: { memory: 512Mi }
          # "kubectl logs" fails until the node has a serving certificate; this shows a failure in "kubectl describe".
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
